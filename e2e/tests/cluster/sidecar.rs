//! An agent beside an HTTP service.

use belfry_e2e::{Cluster, Reply, Service, millis};
use belfry_proto::v1::RunState;
use serde_json::json;

async fn beside_a_service() -> (Cluster, Service) {
    let (cluster, service) = (Cluster::embedded().await, Service::start());
    cluster.start_agent("a", &["--service", "billing", "--service-url", &service.url()]).await;
    (cluster, service)
}

#[tokio::test]
async fn get_and_post_carry_parameters_as_data() {
    let (cluster, service) = beside_a_service().await;
    service.reply("/orders", [Reply::Body(200, "3 orders".into())]);
    let jobs = r#"
name: get
params: {who: nobody}
agents: {service: billing}
http: {method: GET, url: /orders, query: {who: "{{params.who}}"}}
---
name: post
params: {who: nobody, day: today}
agents: {service: billing}
http: {url: /settle, json: {who: "{{params.who}}", day: "{{params.day}}"}}
"#;
    cluster.cli.apply(jobs).await;
    let who = r#"a&b=c "张三""#;

    let run = cluster.cli.json(&["job", "run", "get", "--wait", "--param", &format!("who={who}")]).await;
    let id = run["id"].as_str().unwrap();
    cluster.cli.ok(&["job", "run", "post", "--wait", "--param", &format!("who={who}")]).await;

    let [get, post] = service.all_requests().try_into().unwrap();
    assert_eq!((&*get.method, &*get.path, &get.query), ("GET", "/orders", &[("who".into(), who.into())].into()));
    assert_eq!((get.header("belfry-job"), get.header("belfry-run-id")), ("default/get", id));
    assert!(cluster.cli.ok(&["run", "logs", id]).await.contains("3 orders"));
    assert_eq!((&*post.method, &*post.path), ("POST", "/settle"));
    assert_eq!((post.header("content-type"), post.json()), ("application/json", json!({"who": who, "day": "today"})));
}

#[tokio::test]
async fn a_500_is_retried_with_backoff() {
    let (cluster, service) = beside_a_service().await;
    service.reply("/flaky", [Reply::Status(500), Reply::Status(500), Reply::Status(200)]);
    let job = "{name: flaky, agents: {service: billing}, http: {url: /flaky}, retries: {count: 5, backoff: 500ms}}";
    cluster.cli.apply(job).await;

    let run = cluster.api.wait_for_end(&cluster.api.start_run("flaky").await, RunState::Succeeded).await;

    let statuses: Vec<_> = run.shards[0].attempts.iter().map(|attempt| attempt.http_status()).collect();
    assert_eq!(statuses, [500, 500, 200]);
    let calls: [_; 3] = service.requests("/flaky").try_into().unwrap();
    assert_eq!(calls.each_ref().map(|call| call.header("belfry-attempt")), ["1", "2", "3"]);
    assert!(calls.iter().all(|call| call.header("idempotency-key") == calls[0].header("idempotency-key")));
    assert!(calls[1].time - calls[0].time >= 500 && calls[2].time - calls[1].time >= 1000, "{calls:#?}");
}

#[tokio::test]
async fn a_run_fails_when_its_retries_are_spent() {
    let (cluster, service) = beside_a_service().await;
    service.reply("/broken", [Reply::Status(500)]);
    let job = "{name: broken, agents: {service: billing}, http: {url: /broken}, retries: {count: 2, backoff: 10ms}}";
    cluster.cli.apply(job).await;

    cluster.cli.run(&["job", "run", "broken", "--wait"]).await.expect_error(3, &["500"]);

    assert_eq!(service.requests("/broken").len(), 3);
}

#[tokio::test]
async fn a_hang_times_out() {
    let (cluster, service) = beside_a_service().await;
    service.reply("/hang", [Reply::Hang]);
    cluster.cli.apply("{name: hang, agents: {service: billing}, http: {url: /hang}, timeout: 2s}").await;

    let run = cluster.api.wait_for_end(&cluster.api.start_run("hang").await, RunState::TimedOut).await;

    assert!(run.reason.contains("2s") && millis(run.end_time) - millis(run.create_time) >= 2000, "{run:#?}");
    assert_eq!(service.requests("/hang").len(), 1);
}

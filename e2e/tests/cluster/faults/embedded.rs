//! The single node's store, under `kill -9`, a full disk and a second process.

use std::time::Duration;

use belfry_e2e::{Api, Cluster, Server};
use belfry_proto::v1;
use futures::future::join_all;
use tonic::Status;

use super::ticker;

async fn create(api: &Api, name: &str) -> Result<v1::Job, Status> {
    let action =
        Some(v1::job::Action::Shell(v1::ShellAction { command: format!("# {name:4000}"), ..Default::default() }));
    let job = Some(v1::Job { name: name.into(), action, ..Default::default() });
    Ok(api.jobs().create_job(v1::CreateJobRequest { job, validate_only: false }).await?.into_inner())
}

#[tokio::test]
async fn nothing_that_was_acknowledged_is_lost_to_a_kill_in_the_midst_of_writes() {
    let cluster = Cluster::embedded().await;
    let scheduler = &cluster.schedulers[0];
    cluster.start_agent("a", &[]).await;
    cluster.cli.apply(&ticker("tick", 100)).await;

    let mut acknowledged = Vec::new();
    for round in 0..8 {
        cluster.witness.wait_for_more("tick", 1).await;
        let api = scheduler.api();
        acknowledged.push(create(&api, &format!("j{round}")).await.unwrap());
        let write_until_it_fails = async |writer| {
            let mut jobs = Vec::new();
            while let Ok(job) = create(&api, &format!("j{round}-{writer}-{}", jobs.len())).await {
                jobs.push(job);
            }
            jobs
        };
        let kill = async {
            tokio::time::sleep(Duration::from_millis(50 + 17 * round)).await;
            scheduler.kill();
        };
        acknowledged.extend(tokio::join!(join_all((0..4).map(write_until_it_fails)), kill).0.concat());
        scheduler.restart();
        scheduler.wait_ready().await;
    }

    for job in acknowledged {
        assert_eq!(cluster.api.job(&job.name).await.etag, job.etag);
    }
    cluster.witness.assert_caught_up("tick", 100).await;
}

#[tokio::test]
async fn a_second_scheduler_on_the_same_data_directory_is_refused() {
    let cluster = Cluster::embedded().await;
    let sandbox = &cluster.sandbox;
    let second = Server::scheduler(sandbox, "second", &["--data-dir", &sandbox.path("s1")]);
    assert_eq!(second.wait_for_exit().await, 1);
    assert!(second.log().contains("another scheduler is using the data directory"), "{}", second.log());

    create(&cluster.api, "kept").await.unwrap();
    cluster.schedulers[0].kill();
    second.restart();
    assert_eq!(second.api().job("kept").await.name, "kept");
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn on_a_full_disk_writes_are_refused_clearly_and_resume_when_there_is_room() {
    use std::{fs, io};

    use belfry_e2e::{ADMIN_TOKEN, Port, Process, Sandbox, binary, wait_for};

    // The scheduler gets a small disk of its own.
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    let (disk, mut command) = (sandbox.path("disk"), sandbox.command("unshare"));
    let script = r#"mkdir "$0" && mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@""#;
    command.args(["-rm", "sh", "-c", script, &disk]).arg(binary("belfry")).env("BELFRY_ADMIN_TOKEN", ADMIN_TOKEN);
    command.args(["scheduler", "start", "--name", "s1", "--listen", &port.address(), "--data-dir", &disk]);
    let cluster = Cluster::of(None, vec![Server::new(Process::spawn(&sandbox, "s1", command), port)]).await;
    let ballast = format!("/proc/{}/root{disk}/ballast", cluster.schedulers[0].pid());
    cluster.start_agent("a", &[]).await;
    cluster.cli.apply(&ticker("tick", 200)).await;
    cluster.witness.wait_for("tick", 1).await;

    let filled = io::copy(&mut io::Read::take(io::repeat(0), 65 << 20), &mut fs::File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    let mut acknowledged = Vec::new();
    let refusal = loop {
        match create(&cluster.api, &format!("j{}", acknowledged.len())).await {
            Ok(job) => acknowledged.push(job),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), tonic::Code::ResourceExhausted, "{refusal}");
    assert!(refusal.message().contains("disk"), "{refusal}");

    fs::remove_file(&ballast).unwrap();
    acknowledged.push(wait_for("a job is accepted again", async || create(&cluster.api, "later").await).await);
    for job in acknowledged {
        assert_eq!(cluster.api.job(&job.name).await.etag, job.etag);
    }
    cluster.witness.assert_caught_up("tick", 200).await;
}

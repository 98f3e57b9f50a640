//! deploy/make-secrets. The Kubernetes tests use what it makes.

use std::{fs, os::unix::fs::PermissionsExt};

use belfry_e2e::{Output, Sandbox, repository};

async fn make(sandbox: &Sandbox, args: &[&str]) -> Output {
    let mut command = sandbox.command(repository("deploy/make-secrets"));
    command.args(args);
    Output::of(command, "").await
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_renewal_keeps_the_tokens_the_authority_and_the_earlier_flags() {
    let sandbox = Sandbox::new();
    let read = |name: &str| fs::read_to_string(sandbox.path(&format!("out/{name}"))).unwrap();
    let lasting = || ["admin-token", "agent-token", "ca.crt", "kustomization.yaml"].map(read);
    make(&sandbox, &["out", "--namespace", "jobs", "--host", "a.example.com", "--external-etcd"]).await.expect_code(0);
    let (before, certificate) = (lasting(), read("scheduler.crt"));

    make(&sandbox, &["out", "--host", "192.0.2.1"]).await.expect_code(0);

    assert_eq!(lasting(), before);
    assert!(read("scheduler.crt") != certificate && !read("kustomization.yaml").contains("etcd"));
    let mut show = sandbox.command("openssl");
    show.args(["x509", "-noout", "-text", "-in", "out/scheduler.crt"]);
    let shown = Output::of(show, "").await.expect_code(0).stdout;
    for name in ["DNS:belfry.jobs.svc", "DNS:a.example.com", "IP Address:192.0.2.1"] {
        assert!(shown.contains(name), "{shown}");
    }
    assert_eq!(fs::metadata(sandbox.path("out/admin-token")).unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn wrong_names_and_other_peoples_folders_are_refused() {
    let sandbox = Sandbox::new();
    make(&sandbox, &["out", "--host", "a.example.com:7420"]).await.expect_error(2, &["no scheme or port"]);
    make(&sandbox, &["out", "--namespace", "My Jobs"]).await.expect_error(2, &["--namespace"]);
    sandbox.write("taken/kustomization.yaml", "mine");
    make(&sandbox, &["taken"]).await.expect_error(1, &["holds other files"]);
    assert!(!sandbox.root().join("out").exists());
}

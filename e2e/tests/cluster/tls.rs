//! A cluster with TLS and client certificates between all of its own parts.

use belfry_e2e::{ADMIN_TOKEN, Cli, Etcd, Sandbox, Server, Witness, spawn_agent, wait_for};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes a new authority's `ca.pem`, and a `cert.pem` and `key.pem` from it for both ends of a connection.
fn issue(sandbox: &Sandbox) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca.pem", authority.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())] {
        sandbox.write(name, pem);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn calls_and_agents_are_relayed_over_tls_and_certificates_rotate_without_a_restart() {
    let sandbox = Sandbox::new();
    let (etcd, witness) = (Etcd::start(&sandbox, 1, &[]).await, Witness::new(&sandbox));
    issue(&sandbox);
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| sandbox.path(name));
    let (tls, urls) = (["--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key], etcd.urls());
    let flags = [&tls[..], &["--tls-client-ca", &ca, "--etcd", &urls]].concat();
    let schedulers = ["s1", "s2"].map(|name| Server::scheduler(&sandbox, name, &flags));
    let cli = |server: &Server| Cli::new(&sandbox, &server.address()).with_token(ADMIN_TOKEN);
    let leader_by = async |server: &Server| {
        wait_for("status answers over TLS", async || {
            let status = cli(server).run(&[&["status", "-o", "json"], &tls[..]].concat()).await;
            if status.code == 0 { Ok(status.json()["leader"].as_str().unwrap().to_owned()) } else { Err(status.stderr) }
        })
        .await
    };
    let leader = leader_by(&schedulers[0]).await;
    let standby = schedulers.iter().find(|scheduler| scheduler.name() != leader).unwrap();
    leader_by(standby).await;

    let jobs = sandbox.write("jobs.yaml", "{name: tick, schedule: {every: 200ms}, shell: witness tick}");
    cli(standby).ok(&[&["apply", "-f", &jobs], &tls[..]].concat()).await;
    let agent = spawn_agent(&sandbox, "a", &standby.address(), &tls);
    witness.wait_for("tick", 2).await;
    cli(standby).run(&["job", "list", "--tls-ca", &ca]).await.expect_error(1, &["certificate"]);
    cli(standby).run(&["job", "list"]).await.expect_error(1, &["TLS"]);

    // Only a scheduler that has taken up the new files can be verified by the new authority.
    issue(&sandbox);
    for scheduler in &schedulers {
        leader_by(scheduler).await;
    }
    agent.stop().await;
    agent.restart();
    witness.wait_for_more("tick", 2).await;
}

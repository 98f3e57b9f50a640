//! Starts a pod's container as a process, with the arguments, variables and files that a kubelet would give it.

use std::{collections::BTreeMap, fs, process::Command};

use belfry_common::tls::ClientTls;
use belfry_e2e::{Output, Process, Sandbox, wait_for};
use rustls::{
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use serde_json::Value;

use super::manifests::{Manifests, Pod};
use crate::loopback::{Ports, assert_known, entry_point, help, list, readdress, reroot, text};

pub struct Node {
    pub sandbox: Sandbox,
    pub manifests: Manifests,
    pub ports: Ports,
    /// Addresses that are no pod's, and the test's own servers that stand in for them.
    pub stand_ins: BTreeMap<String, String>,
}

type Variables = BTreeMap<String, String>;

impl Node {
    pub fn pod(&self, name: &str) -> Pod {
        self.manifests.pods().into_iter().find(|pod| pod.name == name).unwrap()
    }

    /// Starts every pod of a workload.
    pub async fn start(&self, workload: &str) -> Vec<Process> {
        let mut processes = Vec::new();
        for pod in self.manifests.pods().iter().filter(|pod| pod.labels["app.kubernetes.io/name"] == workload) {
            let container = &pod.spec["containers"][0];
            let image = text(&container["image"]).split(':').next().unwrap();
            let program = container["command"][0].as_str().map_or_else(|| entry_point(image), String::from);
            let variables = self.variables(pod);
            assert_known(variables.keys().map(String::as_str), &help(&self.sandbox, &program).await);
            self.mount(pod);
            let mut command = self.command(pod, &program);
            command.args(list(&container["args"]).map(|arg| self.localize(pod, &expand(text(arg), &variables))));
            processes.push(Process::spawn(&self.sandbox, &pod.name, command));
        }
        assert!(!processes.is_empty(), "there is no workload {workload}");
        processes
    }

    /// `kubectl exec -i belfry-scheduler-0 -- belfry …`
    pub async fn belfry(&self, args: &[&str], input: &str) -> Output {
        let pod = self.pod("belfry-scheduler-0");
        let mut command = self.command(&pod, "belfry");
        command.env("BELFRY_SERVER", self.ports.address(&pod.name, 7420)).args(args);
        Output::of(command, input).await
    }

    pub async fn wait_for_probes(&self, processes: &[Process]) {
        let mut tls =
            ClientTls { ca: Some(self.sandbox.path("secrets/ca.crt").into()), identity: None }.config().unwrap();
        tls.alpn_protocols.clear();
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
        for (process, kind) in processes.iter().flat_map(|one| [(one, "livenessProbe"), (one, "readinessProbe")]) {
            let pod = self.pod(process.name());
            let probe = &pod.spec["containers"][0][kind]["httpGet"];
            let address = self.ports.address(&pod.name, pod.port(&probe["port"]));
            let url = format!("{}://{address}{}", probe["scheme"].as_str().unwrap_or("http"), text(&probe["path"]));
            wait_for(&format!("the {kind} of {} passes", pod.name), async || {
                processes.iter().for_each(Process::assert_running);
                client.get(&url).send().await?.error_for_status()
            })
            .await;
        }
    }

    fn command(&self, pod: &Pod, program: &str) -> Command {
        let mut command = self.sandbox.command(program);
        command.envs(self.variables(pod).into_iter().map(|(name, value)| {
            // Others only go into arguments.
            let value = if name.starts_with("BELFRY_") { self.localize(pod, &value) } else { value };
            (name, value)
        }));
        // etcd 3.4 refuses to start on ARM without this.
        command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        command
    }

    fn variables(&self, pod: &Pod) -> Variables {
        assert_eq!(pod.spec["enableServiceLinks"], false, "Kubernetes would add BELFRY_* variables to {}", pod.name);
        let (container, mut variables) = (&pod.spec["containers"][0], Variables::new());
        for source in list(&container["envFrom"]) {
            let map = self.manifests.find("ConfigMap", &pod.namespace, &source["configMapRef"]["name"]).unwrap();
            variables.extend(serde_json::from_value::<Variables>(map["data"].clone()).unwrap());
        }
        for variable in list(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => pod.name.clone(),
                Some("metadata.namespace") => pod.namespace.clone(),
                _ => expand(text(&variable["value"]), &variables),
            };
            variables.insert(text(&variable["name"]).into(), value);
        }
        variables
    }

    fn mount(&self, pod: &Pod) {
        for mount in list(&pod.spec["containers"][0]["volumeMounts"]) {
            let folder = format!("{}{}", pod.name, text(&mount["mountPath"]));
            fs::create_dir_all(self.sandbox.path(&folder)).unwrap();
            for (name, content) in self.files(pod, &mount["name"]) {
                self.sandbox.write(&format!("{folder}/{name}"), content);
            }
        }
    }

    fn files(&self, pod: &Pod, volume: &Value) -> BTreeMap<String, Vec<u8>> {
        let secret = &list(&pod.spec["volumes"]).find(|one| one["name"] == *volume).unwrap()["secret"];
        let files = self.manifests.files(&pod.namespace, &secret["secretName"]);
        assert!(files.is_some() || secret.is_null() || secret["optional"] == true, "nothing makes {secret}");
        files.unwrap_or_default()
    }

    fn localize(&self, pod: &Pod, value: &str) -> String {
        let mounts = list(&pod.spec["containers"][0]["volumeMounts"]);
        let folders: Vec<_> = mounts.map(|mount| text(&mount["mountPath"])).collect();
        reroot(&readdress(value, |host, port| self.address(pod, host, port)), &self.sandbox.path(&pod.name), &folders)
    }

    /// Loopback needs no DNS, no policy and no name in a certificate, so those are checked here.
    fn address(&self, from: &Pod, host: &str, port: u16) -> String {
        if let Some(address) = self.stand_ins.get(&format!("{host}:{port}")) {
            return address.clone();
        }
        if host == "0.0.0.0" {
            return self.ports.address(&from.name, from.port(&port.into()));
        }
        let to = self.manifests.resolve(from, host).unwrap_or_else(|| panic!("{} cannot resolve {host}", from.name));
        assert!(self.manifests.admits(from, &to, port), "a policy keeps {} from {host}:{port}", from.name);
        let certificate = CertificateDer::from_pem_slice(&self.files(&to, &"tls".into())["tls.crt"]).unwrap();
        let name = ServerName::try_from(host).unwrap();
        verify_server_name(&ParsedCertificate::try_from(&certificate).unwrap(), &name).unwrap();
        self.ports.address(&to.name, to.port(&port.into()))
    }
}

fn expand(value: &str, variables: &Variables) -> String {
    let expanded = variables.iter().fold(value.to_owned(), |all, (name, one)| all.replace(&format!("$({name})"), one));
    assert!(!expanded.contains("$("), "{value} names a variable that is not set before it");
    expanded
}

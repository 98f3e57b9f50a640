//! The overlays as Kustomize renders them, and what a cluster would make of them.

use std::{collections::BTreeMap, process::Command};

use base64::prelude::*;
use belfry_e2e::{Output, Port, Sandbox, repository};
use serde_json::{Value, json};

use crate::loopback::{list, text};

/// kubectl, which knows only a server on `port`.
pub struct Kubectl {
    pub sandbox: Sandbox,
    pub port: Port,
    /// What deploy/make-secrets wrote.
    pub secrets: String,
}

impl Kubectl {
    pub const TOKEN: &str = "the-token-of-a-test";

    pub async fn new() -> Self {
        let (sandbox, port) = (Sandbox::new(), Port::reserve());
        let kubectl = Self { secrets: sandbox.path("secrets"), sandbox, port };
        kubectl.make_secrets().await;
        let server = format!("https://{}", kubectl.port.address());
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "secrets/ca.crt"}}],
            "users": [{"name": "test", "user": {"token": Self::TOKEN}}],
        });
        kubectl.sandbox.write("kubeconfig", config.to_string());
        kubectl
    }

    pub async fn make_secrets(&self) {
        let mut command = self.sandbox.command(repository("deploy/make-secrets"));
        command.arg(&self.secrets);
        Output::of(command, "").await.expect_code(0);
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command("kubectl");
        command.env("KUBECONFIG", self.sandbox.path("kubeconfig")).args(args);
        command
    }

    /// The objects of a kustomization. It needs no server.
    pub async fn render(&self, folder: &str) -> Vec<Value> {
        let as_json = self.command(&["patch", "--local", "-k", folder, "--type=merge", "--patch={}", "-o", "json"]);
        let output = Output::of(as_json, "").await.expect_code(0);
        serde_json::Deserializer::from_str(&output.stdout).into_iter().map(Result::unwrap).collect()
    }
}

pub fn overlay(name: &str) -> String {
    repository(&format!("deploy/kubernetes/overlays/{name}"))
}

pub fn secret(namespace: &str, name: &str, files: &[(&str, &str)]) -> Value {
    let data: BTreeMap<_, _> = files.iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();
    json!({"kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

#[derive(Clone)]
pub struct Pod {
    pub name: String,
    pub namespace: String,
    pub labels: Value,
    pub spec: Value,
}

impl Pod {
    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        list(&self.spec["initContainers"]).chain(list(&self.spec["containers"]))
    }

    /// The number of a declared port, given by its name or its number.
    pub fn port(&self, wanted: &Value) -> u16 {
        let mut ports = self.containers().flat_map(|container| list(&container["ports"]));
        let port = ports.find(|port| port["name"] == *wanted || port["containerPort"] == *wanted);
        let port = port.unwrap_or_else(|| panic!("{} has no port {wanted}", self.name));
        port["containerPort"].as_u64().unwrap().try_into().unwrap()
    }
}

pub fn has_labels(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

pub struct Manifests(pub Vec<Value>);

impl Manifests {
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &Value) -> Option<&Value> {
        self.all(kind).find(|one| one["metadata"]["namespace"] == namespace && one["metadata"]["name"] == *name)
    }

    /// What the workloads' controllers would create.
    pub fn pods(&self) -> Vec<Pod> {
        let mut pods = Vec::new();
        for workload in self.all("StatefulSet").chain(self.all("Deployment")) {
            let (metadata, spec) = (&workload["metadata"], &workload["spec"]);
            for index in 0..spec["replicas"].as_u64().unwrap() {
                let mut pod = Pod {
                    name: format!("{}-{index}", text(&metadata["name"])),
                    namespace: text(&metadata["namespace"]).into(),
                    labels: spec["template"]["metadata"]["labels"].clone(),
                    spec: spec["template"]["spec"].clone(),
                };
                pod.spec["subdomain"] = spec["serviceName"].clone();
                for name in list(&spec["volumeClaimTemplates"]).map(|claim| &claim["metadata"]["name"]) {
                    let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
                    pod.spec["volumes"].as_array_mut().unwrap().push(volume);
                }
                pods.push(pod);
            }
        }
        pods
    }

    /// The files of a Secret.
    pub fn files(&self, namespace: &str, name: &Value) -> Option<BTreeMap<String, Vec<u8>>> {
        let data = self.find("Secret", namespace, name)?["data"].as_object().unwrap();
        let decode = |value| BASE64_STANDARD.decode(text(value).replace('\n', "")).unwrap();
        Some(data.iter().map(|(key, value)| (key.clone(), decode(value))).collect())
    }

    /// The pod that cluster DNS gives for `host`, even before that pod is ready.
    pub fn resolve(&self, from: &Pod, host: &str) -> Option<Pod> {
        self.pods().into_iter().find(|pod| {
            let Some(service) = self.find("Service", &pod.namespace, &pod.spec["subdomain"]) else { return false };
            let (short, spec) = (format!("{}.{}", pod.name, text(&pod.spec["subdomain"])), &service["spec"]);
            let is_named =
                host == format!("{short}.{}.svc", pod.namespace) || (host == short && from.namespace == pod.namespace);
            let is_published = spec["clusterIP"] == "None" && spec["publishNotReadyAddresses"] == true;
            is_named && is_published && has_labels(&pod.labels, &spec["selector"])
        })
    }

    /// Whether the network policies let `from` connect to a port of `to`.
    pub fn admits(&self, from: &Pod, to: &Pod, port: u16) -> bool {
        let home = self.all("Namespace").find(|one| one["metadata"]["name"] == from.namespace);
        let is_peer = |peer: &Value| {
            let is_near = match peer.get("namespaceSelector") {
                Some(wanted) => {
                    home.is_some_and(|home| has_labels(&home["metadata"]["labels"], &wanted["matchLabels"]))
                }
                None => from.namespace == to.namespace,
            };
            is_near && has_labels(&from.labels, &peer["podSelector"]["matchLabels"])
        };
        let allows = |rule: &Value| {
            rule.get("from").is_none_or(|peers| list(peers).any(is_peer))
                && rule.get("ports").is_none_or(|ports| list(ports).any(|one| one["port"] == port))
        };
        let selects = |policy: &&Value| {
            policy["metadata"]["namespace"] == to.namespace
                && has_labels(&to.labels, &policy["spec"]["podSelector"]["matchLabels"])
        };
        let policies: Vec<_> = self.all("NetworkPolicy").filter(selects).collect();
        policies.is_empty() || policies.iter().any(|policy| list(&policy["spec"]["ingress"]).any(allows))
    }
}

# Everything in one namespace: three schedulers, their etcd and a pool of agents.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: belfry
resources:
  - namespace.yaml
  - ../../base
components:
  - ../../components/etcd
  - ../../components/agents
images:
  # Add `newName: REGISTRY/belfry`, and so on, for where you pushed them.
  - {name: belfry, newTag: 0.1.0}
  - {name: belfry-agent, newTag: 0.1.0}

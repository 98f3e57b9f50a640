# Schedulers and agents on an etcd that you run, with history in your PostgreSQL. Put in your own addresses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: belfry
resources:
  - namespace.yaml
  - ../../base
components:
  - ../../components/agents
configMapGenerator:
  - name: belfry-scheduler
    behavior: merge
    literals:
      - BELFRY_ETCD=https://etcd-0.example.com:2379,https://etcd-1.example.com:2379,https://etcd-2.example.com:2379
      # Others use it too, so Belfry does not compact it. It must compact itself: see docs/etcd.md.
      - BELFRY_ETCD_SHARED=true
patches:
  - path: archive.yaml
images:
  # Add `newName: REGISTRY/belfry`, and so on, for where you pushed them.
  - {name: belfry, newTag: 0.1.0}
  - {name: belfry-agent, newTag: 0.1.0}

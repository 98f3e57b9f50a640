# A three-member etcd of Belfry's own, with client certificates.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - etcd.yaml
  - network-policy.yaml
configMapGenerator:
  - name: belfry-scheduler
    behavior: merge
    literals:
      - BELFRY_ETCD=https://belfry-etcd-0.belfry-etcd:2379,https://belfry-etcd-1.belfry-etcd:2379,https://belfry-etcd-2.belfry-etcd:2379

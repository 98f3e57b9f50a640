# The schedulers. An overlay gives them a namespace and an etcd; docs/kubernetes.md lists the Secrets that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - schedulers.yaml
  - services.yaml
  - network-policy.yaml
configMapGenerator:
  # Any BELFRY_* variable of `belfry scheduler start`. A change restarts the schedulers, one at a time.
  - name: belfry-scheduler
    literals:
      - BELFRY_LOG_FORMAT=json

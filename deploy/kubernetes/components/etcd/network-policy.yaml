# Whoever can write to etcd can run anything on any agent, so only schedulers reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: belfry-etcd
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: belfry-etcd}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: belfry-scheduler}
      ports:
        - port: 2379
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: belfry-etcd}
      ports:
        - port: 2379
        - port: 2380
    - from:
        - namespaceSelector:
            matchLabels: {belfry-access: "true"}
      ports:
        - port: 2381 # Metrics and health only.

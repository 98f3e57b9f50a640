# Schedulers take calls from their own namespace, and from namespaces that are labelled belfry-access=true. Where they
# call out to (etcd, PostgreSQL, mail, webhooks) differs by site, so that is left open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: belfry-scheduler
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: belfry-scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {belfry-access: "true"}
      ports:
        - port: 7420

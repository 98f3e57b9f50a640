# A StatefulSet for its stable names, which certificates can cover and agents can list. Schedulers keep nothing on disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: belfry-scheduler
spec:
  replicas: 3
  serviceName: belfry-scheduler
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: belfry-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belfry-scheduler, app.kubernetes.io/part-of: belfry}
    spec:
      automountServiceAccountToken: false
      # Else Kubernetes adds BELFRY_* variables of its own, for every Service whose name begins with "belfry".
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        # Preferred and not required, so that a cluster of one node works too.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: belfry-scheduler}
      affinity:
        # Not a second constraint, since a node that has no zone would then be left out of both.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: belfry-scheduler}
      containers:
        - name: scheduler
          image: belfry
          args:
            - scheduler
            - start
            - --name=$(POD_NAME)
            - --listen=0.0.0.0:7420
            - --advertise=$(POD_NAME).belfry-scheduler.$(POD_NAMESPACE).svc:7420
          envFrom:
            - configMapRef: {name: belfry-scheduler}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: BELFRY_ADMIN_TOKEN_FILE, value: /etc/belfry/tokens/admin}
            - {name: BELFRY_AGENT_TOKEN_FILE, value: /etc/belfry/tokens/agents}
            - {name: BELFRY_TLS_CERT, value: /etc/belfry/tls/tls.crt}
            - {name: BELFRY_TLS_KEY, value: /etc/belfry/tls/tls.key}
            - {name: BELFRY_TLS_CA, value: /etc/belfry/tls/ca.crt}
            - {name: BELFRY_ETCD_CERT, value: /etc/belfry/etcd/tls.crt}
            - {name: BELFRY_ETCD_KEY, value: /etc/belfry/etcd/tls.key}
            - {name: BELFRY_ETCD_CA, value: /etc/belfry/etcd/ca.crt}
            # For `kubectl exec belfry-scheduler-0 -- belfry …`.
            - {name: BELFRY_TOKEN_FILE, value: /etc/belfry/tokens/admin}
          ports:
            - {name: https, containerPort: 7420}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            # DNS may keep a replaced pod's old address for 30 s, and a rollout must not move on before it is gone.
            initialDelaySeconds: 30
            # Three failures outlast an election.
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          lifecycle:
            # Time for the Service to stop sending new connections here.
            preStop: {sleep: {seconds: 5}}
          resources:
            # No limit on CPU: a throttled leader fires late.
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/belfry/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/belfry/tls, readOnly: true}
            - {name: etcd, mountPath: /etc/belfry/etcd, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: belfry-tokens}
        - name: tls
          secret: {secretName: belfry-tls}
        - name: etcd
          secret: {secretName: belfry-etcd-client}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: belfry-scheduler
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: belfry-scheduler}

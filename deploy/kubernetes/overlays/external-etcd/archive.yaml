# Keeps every run and its output in PostgreSQL. This patch fits any overlay.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: belfry-scheduler
spec:
  template:
    spec:
      containers:
        - name: scheduler
          env:
            - {name: BELFRY_ARCHIVE, value: "postgres://belfry@postgres.example.com:5432/belfry?sslmode=verify-full"}
            - {name: BELFRY_ARCHIVE_PASSWORD_FILE, value: /etc/belfry/archive/password}
            - {name: BELFRY_ARCHIVE_CA, value: /etc/belfry/archive/ca.crt}
          volumeMounts:
            - {name: archive, mountPath: /etc/belfry/archive, readOnly: true}
      volumes:
        - name: archive
          secret: {secretName: belfry-archive}

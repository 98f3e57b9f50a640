# For people and programs: any scheduler answers any call.
apiVersion: v1
kind: Service
metadata:
  name: belfry
spec:
  selector: {app.kubernetes.io/name: belfry-scheduler}
  ports:
    - {name: https, port: 7420, targetPort: https, appProtocol: https}
---
# Gives each scheduler a name, for agents and for the others. A leader must be reachable before it is reported ready.
apiVersion: v1
kind: Service
metadata:
  name: belfry-scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: belfry-scheduler}
  ports:
    - {name: https, port: 7420, targetPort: https, appProtocol: https}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-app-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: worker}
      containers:
        - name: stream-app
          image: stream-app
          args: [worker]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi} # a backlog needs the most
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-app-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker}

apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-app
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stream-app}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}

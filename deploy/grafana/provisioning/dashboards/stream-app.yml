apiVersion: 1
providers:
  - name: stream-app
    folder: stream-app
    type: file
    options:
      path: /etc/grafana/dashboards

# The dashboards as a ConfigMap, labelled for the sidecar of Grafana's Helm chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: stream-app-dashboards
    files:
      - stream-app-overview.json=dashboards/overview.json
      - stream-app-experiment.json=dashboards/experiment.json
      - stream-app-pipeline.json=dashboards/pipeline.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"

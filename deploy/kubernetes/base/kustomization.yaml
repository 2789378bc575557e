apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, api.yaml]
patches:
  - path: pod.yaml
    target: {kind: Deployment}
labels:
  - pairs: {app.kubernetes.io/name: stream-app}
    includeSelectors: true
images:
  - {name: stream-app, newTag: 0.1.0}
configMapGenerator:
  - name: stream-app
    literals:
      # KEDA reads the first two, and needs an address that resolves from its own namespace.
      - STREAM_APP_KAFKA=kafka.kafka.svc:9092
      - STREAM_APP_NAMESPACE=stream-app
      - STREAM_APP_TOPICS=experiment-events

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

# Compose gives a service's name one address for each replica.
scrape_configs:
  - job_name: stream-app-worker
    dns_sd_configs:
      - {names: [worker], type: A, port: 8080, refresh_interval: 15s}
  - job_name: stream-app-api
    dns_sd_configs:
      - {names: [api], type: A, port: 8080, refresh_interval: 15s}

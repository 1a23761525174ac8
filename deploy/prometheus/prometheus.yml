global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Every series already has `pool` and `service` labels. BerthServiceDown expects this job's name.
  - job_name: berth
    static_configs:
      - targets: ["scheduler:8080", "recorder:8080", "server:8080", "bridge:8080", "agent:8080"]

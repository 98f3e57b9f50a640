# An example of scraping Belfry. Scrape every scheduler by its own address, not through a load balancer.
rule_files: [rules.yaml]

scrape_configs:
  - job_name: belfry
    scrape_interval: 15s
    # Remove this line for schedulers that run with --plaintext.
    scheme: https
    authorization:
      # From: belfry token create prometheus --role viewer
      credentials_file: /etc/prometheus/belfry-token
    static_configs:
      - targets: [scheduler-1.example.com:7420, scheduler-2.example.com:7420, scheduler-3.example.com:7420]

# Scrapes every daemon of a cluster. docs/monitoring.md says how to make the two files that it names.
# The addresses are a lab's: put the floating address in place of 10.76.0.10.

global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  # Each member is asked at its own address, and answers even without a quorum.
  - job_name: control-plane
    scheme: https
    tls_config: &tls {ca_file: ca.crt}
    authorization: &token {credentials_file: token}
    kubernetes_sd_configs: &nodes
      - role: node
        api_server: https://10.76.0.10:6443
        tls_config: *tls
        authorization: *token
    relabel_configs:
      - source_labels: [__meta_kubernetes_node_labelpresent_node_role_kubernetes_io_control_plane]
        regex: "true"
        action: keep
      - source_labels: [__meta_kubernetes_node_address_InternalIP]
        target_label: __address__
        replacement: $1:6443

  # Agents answer only the API servers, so these two are asked by way of the floating address.
  - job_name: node-agent
    scheme: https
    tls_config: *tls
    authorization: *token
    kubernetes_sd_configs: *nodes
    relabel_configs:
      - &floating {target_label: __address__, replacement: "10.76.0.10:6443"}
      - source_labels: [__meta_kubernetes_node_name]
        target_label: __metrics_path__
        replacement: /api/v1/nodes/$1/proxy/metrics

  - job_name: firmware
    scheme: https
    tls_config: *tls
    authorization: *token
    kubernetes_sd_configs: *nodes
    relabel_configs:
      - *floating
      - source_labels: [__meta_kubernetes_node_name]
        target_label: __metrics_path__
        replacement: /api/v1/nodes/$1/proxy/metrics/firmware

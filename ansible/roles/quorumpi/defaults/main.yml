---
# Every setting that an inventory may give. docs/install.md explains them.

# For the whole cluster.
quorumpi_floating_address: ""
quorumpi_prefix_length: 24
quorumpi_pod_range: 10.244.0.0/16
quorumpi_timing: fast
quorumpi_bundle: "{{ playbook_dir }}/../dist/bundle"
quorumpi_kubeconfig: "{{ playbook_dir }}/kubeconfig"
quorumpi_wait_seconds: 300

# For each board.
quorumpi_address: "{{ ansible_host | default('') }}"
quorumpi_interface: ""
quorumpi_leds: gpio
quorumpi_firmware: {}
quorumpi_images: {}
quorumpi_set_clock: true
quorumpi_journal_on_card: false

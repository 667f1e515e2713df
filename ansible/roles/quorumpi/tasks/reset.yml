---
- name: Ask first
  ansible.builtin.import_tasks: confirm.yml
  vars:
    quorumpi_deed: >-
      This erases the keys, the pods, the cluster's data and the scheduled backups on {{ ansible_play_hosts | join(', ') }}.
      A cluster that loses all its members comes back only from a backup.

- name: Remove the daemons, their data and their settings
  ansible.builtin.script:
    cmd: reset.sh {{ quorumpi_notes | quote }} {{ quorumpi_all_files | map(attribute='dest') | map('quote') | join(' ') }}
  register: quorumpi_reset
  changed_when: "'nothing to remove' not in quorumpi_reset.stdout"

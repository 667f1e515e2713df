---
# Makes blank control-plane boards into the cluster that a backup holds. Workers that have survived
# carry on in it, and blank ones join.
#
#   ansible-playbook rebuild.yml -e file=monday.backup

- name: Look for the backup
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require a backup
      ansible.builtin.assert:
        that: file is defined and (file | expanduser | realpath) is file
        fail_msg: Name a backup on this machine, as in -e file=monday.backup
        quiet: true

- name: Rebuild the cluster
  ansible.builtin.import_playbook: site.yml
  vars:
    quorumpi_rebuilding: true

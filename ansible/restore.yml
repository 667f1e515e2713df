---
# Takes a running cluster's objects back to a backup of it. If the cluster is gone, see rebuild.yml.
#
#   ansible-playbook restore.yml -e file=monday.backup

- name: Restore a backup
  hosts: control_plane
  gather_facts: false
  become: true
  tasks:
    - name: Require a backup
      ansible.builtin.assert:
        that: file is defined and (file | expanduser | realpath) is file
        fail_msg: Name a backup on this machine, as in -e file=monday.backup
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Ask first
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: confirm
      vars:
        quorumpi_deed: This undoes every change since {{ file }} was saved.

    - name: Choose a member
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: choose

    - name: Restore
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: with_backup
      vars:
        quorumpi_command: [quorumpi, backup, restore, --yes]

    - name: Say what came of it
      ansible.builtin.debug:
        var: quorumpi_outcome.stdout

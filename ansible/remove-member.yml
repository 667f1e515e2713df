---
# Removes a member from the cluster, whether or not its board still runs.
#
#   ansible-playbook remove-member.yml -e board=cp5

- name: Remove a member
  hosts: control_plane
  gather_facts: false
  become: true
  tasks:
    - name: Require a board
      ansible.builtin.assert:
        that: board is defined
        fail_msg: Name the member, as in -e board=cp5
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Ask first
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: confirm
      vars:
        quorumpi_deed: This removes {{ board }}, which can come back only with a blank card.

    - name: Choose another member
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: choose
      vars:
        quorumpi_spared: "{{ board }}"

    - name: Remove it
      ansible.builtin.command:
        argv: [quorumpi, member, remove, --yes, --, "{{ board }}"]
      register: quorumpi_outcome
      changed_when: true

    - name: Say what comes next
      ansible.builtin.debug:
        msg: |-
          {{ quorumpi_outcome.stdout }}
          Run reset.yml on it if it still runs, take it out of the inventory, and run site.yml.

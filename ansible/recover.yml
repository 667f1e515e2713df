---
# Goes on from one member, when a majority is gone for good. It first says what may be lost.
#
#   ansible-playbook recover.yml -e board=cp1

- name: Recover from one member
  hosts: control_plane
  gather_facts: false
  become: true
  tasks:
    - name: Require a survivor
      ansible.builtin.assert:
        that: board | default('') in groups.control_plane
        fail_msg: Name the member that has survived, as in -e board=cp1
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Leave the other boards alone
      ansible.builtin.meta: end_host
      when: inventory_hostname != board

    # With no terminal and no --yes, the command says what is at stake and stops.
    - name: Find what may be lost
      ansible.builtin.command:
        argv: [quorumpi, recover, "{{ board }}"]
        stdin: "no"
      register: quorumpi_stakes
      changed_when: false
      failed_when: quorumpi_stakes.stdout == ''

    - name: Say so
      ansible.builtin.debug:
        var: quorumpi_stakes.stdout

    - name: Ask first
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: confirm
      vars:
        quorumpi_deed: This makes {{ board }} the only member, and fences the others off for good.

    - name: Recover
      ansible.builtin.command:
        argv: [quorumpi, recover, --yes, "{{ board }}"]
      changed_when: true

    - name: Say what comes next
      ansible.builtin.debug:
        msg: "{{ board }} is the only member, and takes writes. Reflash the others, and run add-board.yml."

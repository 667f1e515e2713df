---
# Takes a new release to one board at a time. A board that it fails on goes back by itself. Once it has
# begun, the cluster goes on without this playbook.
#
#   ansible-playbook upgrade.yml -e file=../dist/arm64/quorumpi-arm64.tar

- name: Upgrade the cluster
  hosts: control_plane
  gather_facts: false
  become: true
  tasks:
    - name: Require a bundle
      ansible.builtin.assert:
        that: file is defined and (file | expanduser | realpath) is file
        fail_msg: Name a bundle on this machine, as in -e file=../dist/arm64/quorumpi-arm64.tar
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Choose a member
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: choose

    - name: Make a place for the bundle
      ansible.builtin.tempfile:
        path: /var/tmp
        prefix: quorumpi-
      register: quorumpi_copy

    - name: Use it
      block:
        - name: Copy the bundle to the member
          ansible.builtin.copy:
            src: "{{ file | expanduser | realpath }}"
            dest: "{{ quorumpi_copy.path }}"
            mode: "0600"
          diff: false

        - name: Make the checks, give it to every board, and begin
          ansible.builtin.command:
            argv: [quorumpi, upgrade, start, --no-wait, "{{ quorumpi_copy.path }}"]
          register: quorumpi_begun
          changed_when: true
      always:
        - name: Remove the copy
          ansible.builtin.file:
            path: "{{ quorumpi_copy.path }}"
            state: absent

    - name: Show the plan
      ansible.builtin.debug:
        var: quorumpi_begun.stdout

    - name: Wait until every board has it
      ansible.builtin.command: quorumpi upgrade status --wait
      register: quorumpi_outcome
      changed_when: false

    - name: Say what came of it
      ansible.builtin.debug:
        var: quorumpi_outcome.stdout

---
# Saves a backup on this machine. Whoever holds it holds the cluster's keys and Secrets.
#
#   ansible-playbook backup.yml -e file=monday.backup
#   ansible-playbook backup.yml -e file=last.backup -e without_quorum=yes --limit cp3

- name: Save a backup
  hosts: control_plane
  gather_facts: false
  become: true
  tasks:
    - name: Require a new file's name
      ansible.builtin.assert:
        that: file is defined and (file | expanduser | realpath) is not exists
        fail_msg: Name a file that does not exist yet, as in -e file=monday.backup
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Choose a member
      ansible.builtin.import_role:
        name: quorumpi
        tasks_from: choose

    - name: Make a place for it on the board
      ansible.builtin.tempfile:
        path: /run
        prefix: quorumpi-
      register: quorumpi_copy

    - name: Save and fetch it
      block:
        - name: Save it on the board
          ansible.builtin.command:
            argv: >-
              {{ ['quorumpi', 'backup', 'save', '--yes', quorumpi_copy.path]
                 + (['--without-quorum'] if without_quorum | default(false) | bool else []) }}
          register: quorumpi_outcome
          changed_when: true

        # `fetch` would leave the file open to all for a moment.
        - name: Read it
          ansible.builtin.slurp:
            src: "{{ quorumpi_copy.path }}"
          register: quorumpi_backup
          no_log: true

        - name: Write it on this machine, for its owner alone
          ansible.builtin.shell:
            cmd: umask 077 && base64 --decode > {{ file | expanduser | realpath | quote }} && sync
            stdin: "{{ quorumpi_backup.content }}"
          register: quorumpi_written
          delegate_to: localhost
          become: false
          changed_when: true
          failed_when: false
          no_log: true

        - name: Report a file that was not written
          ansible.builtin.fail:
            msg: "{{ file }} was not written: {{ quorumpi_written.stderr | default('the command did not run') }}"
          when: quorumpi_written.rc | default(1) != 0
      always:
        - name: Remove the board's copy
          ansible.builtin.file:
            path: "{{ quorumpi_copy.path }}"
            state: absent

    - name: Say what it holds
      ansible.builtin.debug:
        msg: "{{ quorumpi_outcome.stdout | replace(quorumpi_copy.path, file) }}"

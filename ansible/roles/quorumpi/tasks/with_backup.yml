---
# Runs `quorumpi_command` on a copy of the backup `file`, and leaves no copy on the board.

- name: Make a place for the backup
  ansible.builtin.tempfile:
    path: /run
    prefix: quorumpi-
  register: quorumpi_copy

- name: Use it
  block:
    - name: Copy the backup to the board
      ansible.builtin.copy:
        src: "{{ file | expanduser | realpath }}"
        dest: "{{ quorumpi_copy.path }}"
        mode: "0600"
      diff: false

    - name: Run the command
      ansible.builtin.command:
        argv: "{{ quorumpi_command + [quorumpi_copy.path] }}"
      register: quorumpi_outcome
      changed_when: true
  always:
    - name: Remove the copy
      ansible.builtin.file:
        path: "{{ quorumpi_copy.path }}"
        state: absent

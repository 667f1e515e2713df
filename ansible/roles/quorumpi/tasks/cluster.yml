---
- name: Found the cluster, with a new CA
  ansible.builtin.raw: quorumpi init
  when: inventory_hostname == quorumpi_plan.founder and quorumpi_rebuilding is not defined
  changed_when: true

- name: Found the cluster, from a backup
  ansible.builtin.include_tasks: with_backup.yml
  vars:
    quorumpi_command: [quorumpi, init, --from-backup]
  when: inventory_hostname == quorumpi_plan.founder and quorumpi_rebuilding is defined

- name: Start the daemons of boards that belong to it
  ansible.builtin.script:
    cmd: daemons.py start {{ quorumpi_wait_seconds | int }} {{ quorumpi_notes | quote }}
    executable: /usr/bin/python3
  when: inventory_hostname == quorumpi_plan.founder or (quorumpi_board.joined and not quorumpi_board.running)

- name: Take the other boards in
  when: not quorumpi_board.joined and inventory_hostname != quorumpi_plan.founder
  block:
    - name: Wait for a quorum
      ansible.builtin.script:
        cmd: daemons.py quorum {{ quorumpi_wait_seconds | int }}
        executable: /usr/bin/python3
      when: inventory_hostname == quorumpi_plan.joining | first
      delegate_to: "{{ quorumpi_plan.sponsor }}"
      changed_when: false

    # `no_log` hides errors along with secrets, so a task of its own reports them.
    - name: Make a join token for each
      ansible.builtin.command:
        argv:
          - quorumpi
          - token
          - create
          - --role={{ 'control-plane' if quorumpi_is_member else 'worker' }}
          - --board={{ inventory_hostname }}
      delegate_to: "{{ quorumpi_plan.sponsor }}"
      register: quorumpi_token
      no_log: true
      changed_when: true
      failed_when: false

    - name: Report a token that was not made
      ansible.builtin.fail:
        msg: "{{ quorumpi_plan.sponsor }} made no token: {{ quorumpi_token.stderr | default('the command did not run') }}"
      when: quorumpi_token.rc | default(1) != 0

    - name: Join
      ansible.builtin.command:
        cmd: quorumpi join --token-file - --timeout {{ quorumpi_wait_seconds | int }}s
        stdin: "{{ quorumpi_token.stdout }}"
      register: quorumpi_join
      no_log: true
      changed_when: true
      failed_when: false

    - name: Report a board that did not join
      ansible.builtin.fail:
        msg: "{{ inventory_hostname }} did not join: {{ quorumpi_join.stderr | default('the command did not run') }}"
      when: quorumpi_join.rc | default(1) != 0

    - name: Start the daemons of the boards that joined
      ansible.builtin.script:
        cmd: daemons.py start {{ quorumpi_wait_seconds | int }} {{ quorumpi_notes | quote }}
        executable: /usr/bin/python3

# A member goes only when the others can spare it, and the next waits until it is back.
- name: Restart daemons that have a new configuration or package, one board at a time
  ansible.builtin.script:
    cmd: daemons.py restart {{ quorumpi_wait_seconds | int }} {{ quorumpi_notes | quote }}
    executable: /usr/bin/python3
  when:
    - quorumpi_board.joined
    - >-
      'daemons' in quorumpi_board.notes + quorumpi_stale | map(attribute='tell') | list
      or quorumpi_board.package_sha256 != quorumpi_package.SHA256
  throttle: 1

- name: Wait until every member votes and every node is Ready
  ansible.builtin.script:
    cmd: daemons.py ready {{ quorumpi_wait_seconds | int }} {{ quorumpi_plan.present | join(',') }} {{ quorumpi_members | join(',') }}
    executable: /usr/bin/python3
  when: inventory_hostname == quorumpi_plan.sponsor
  changed_when: false

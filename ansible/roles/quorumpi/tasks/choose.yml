---
# Finds a member to give a command to, and ends the play for every other board.

- name: Ask each member whether it has a quorum
  ansible.builtin.command: quorumpi member list --json
  register: quorumpi_asked
  changed_when: false
  failed_when: false
  ignore_unreachable: true

# Without a quorum, the command itself says what to do.
- name: Choose one
  ansible.builtin.set_fact:
    quorumpi_chosen: "{{ (quorumpi_with_quorum + quorumpi_answering) | map(attribute='inventory_hostname') | first | default('') }}"
  vars:
    quorumpi_answering: >-
      {{ ansible_play_hosts_all | reject('eq', quorumpi_spared | default('')) | map('extract', hostvars)
         | selectattr('quorumpi_asked.rc', 'defined') | selectattr('quorumpi_asked.rc', 'eq', 0) | list }}
    quorumpi_with_quorum: "{{ quorumpi_answering | selectattr('quorumpi_asked.stdout', 'search', '\"quorum\": true') | list }}"
  run_once: true

- name: Require one
  ansible.builtin.fail:
    msg: Nothing was changed, since no member that could do this answers. Check their power and cables.
  when: quorumpi_chosen == ''
  run_once: true

- name: Leave the other boards alone
  ansible.builtin.meta: end_host
  when: inventory_hostname != quorumpi_chosen

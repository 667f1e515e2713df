---
# Nothing here changes a board. The rules are in filter_plugins/.

- name: Read the inventory
  ansible.builtin.set_fact:
    quorumpi_inventory: >-
      {{ hostvars | quorumpi_read_inventory(quorumpi_members, quorumpi_workers, quorumpi_defaults,
                                            ansible_inventory_sources, quorumpi_adding | default(none)) }}
  run_once: true

- name: Check the inventory
  ansible.builtin.fail:
    msg: "{{ ['Nothing was changed.'] + quorumpi_inventory.problems }}"
  when: quorumpi_inventory.problems | length > 0
  run_once: true

- name: Survey the boards
  ansible.builtin.script:
    cmd: survey.py {{ quorumpi_question | to_json | quote }}
    executable: /usr/bin/python3
  vars:
    quorumpi_question:
      interface: "{{ quorumpi_interface }}"
      probe: ["{{ quorumpi_address }}", "{{ quorumpi_floating_address }}"]
      files: "{{ quorumpi_all_files | map(attribute='dest') | list }}"
      notes: "{{ quorumpi_notes }}"
      asked_at: "{{ now().timestamp() }}"
  register: quorumpi_survey
  changed_when: false
  check_mode: false
  # The plan decides whether the play can do without a board.
  ignore_unreachable: true
  any_errors_fatal: false

- name: Make a plan
  ansible.builtin.set_fact:
    quorumpi_plan: >-
      {{ hostvars | quorumpi_make_plan(quorumpi_inventory, quorumpi_bundle | expanduser | realpath, now().timestamp(),
                                       quorumpi_rebuilding is defined) }}
  run_once: true

- name: Check the boards
  ansible.builtin.fail:
    msg: "{{ ['Nothing was changed.'] + quorumpi_plan.problems }}"
  when: quorumpi_plan.problems | length > 0
  run_once: true

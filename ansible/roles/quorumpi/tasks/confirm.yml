---
# Stops the play unless the user agrees to `quorumpi_deed`.

- name: Ask first
  ansible.builtin.pause:
    prompt: "{{ quorumpi_deed }} Type yes to go on"
  register: quorumpi_answer
  when: confirm is not defined
  run_once: true

- name: Stop unless the answer is yes
  ansible.builtin.fail:
    msg: Nothing was changed. Answer yes, or pass -e confirm=yes where there is no terminal.
  when: confirm | default(quorumpi_answer.user_input | default('')) | string | lower not in ['yes', 'true']
  run_once: true

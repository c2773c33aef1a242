# Protects a fleet's nodes, a few at a time, and stops at the first that fails. It works in check mode.
#   scripts/build && ansible-playbook --inventory INVENTORY --become examples/ansible/playbook.yaml
- name: Protect the nodes
  hosts: all
  gather_facts: false
  serial: [1, 3]
  any_errors_fatal: true
  vars:
    kubeslice_file: "{{ playbook_dir }}/../../dist/kubeslice.pyz"
    kubeslice_executable: /usr/local/bin/kubeslice
    kubeslice_install_options: [--protection=full, --configure-kubelet, --timer]
    # With --replace, an option that is taken out of the list above goes from the nodes too.
    kubeslice_how: "{{ ['--replace', '--output=json', '--dry-run' if ansible_check_mode else '--restart'] }}"

  tasks:
    - name: Put the one file on the node
      ansible.builtin.copy:
        src: "{{ kubeslice_file }}"
        dest: "{{ kubeslice_executable }}"
        owner: root
        group: root
        mode: "0755"
      register: copied

    # With check_mode off this runs even under --check, where --dry-run tells what it would change.
    - name: Install, and restart what needs it
      ansible.builtin.command:
        argv: "{{ [kubeslice_executable, 'install'] + kubeslice_install_options + kubeslice_how }}"
      check_mode: false
      register: installed
      changed_when: installed.stdout != '' and (installed.stdout | from_json).changed
      when: not (ansible_check_mode and copied.changed)

    # Left out under --check, where it would find the faults that the task above would have cured.
    - name: Check the node
      ansible.builtin.command:
        argv: ["{{ kubeslice_executable }}", check]
      changed_when: false
      tags: [check]
      when: not ansible_check_mode

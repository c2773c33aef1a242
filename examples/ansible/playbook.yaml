# Provisions the slices of nodes that already have kubeslice. Works in check mode.
#   ansible-playbook --inventory INVENTORY --become playbook.yaml
- name: Provision the node's slices
  hosts: all
  gather_facts: false
  vars:
    kubeslice_executable: /usr/local/bin/kubeslice
    kubeslice_input: [--protection, full] # kubeslice finds the kubelet's config by itself
    kubeslice_install_options: [] # such as [--timer, --service, iscsid]
    kubeslice_restart: false
    kubeslice_arguments: "{{ kubeslice_input + ['--output=json'] + (['--dry-run'] if ansible_check_mode else []) }}"

  tasks:
    # With check_mode off these run even under --check, where --dry-run tells what they would change.
    - name: Apply the slices
      ansible.builtin.command:
        argv: "{{ [kubeslice_executable, 'apply'] + kubeslice_arguments }}"
      check_mode: false
      register: applied
      changed_when: applied.stdout != '' and (applied.stdout | from_json).changed

    - name: Install the boot unit and the drop-ins
      ansible.builtin.command:
        argv: "{{ [kubeslice_executable, 'install'] + kubeslice_arguments + kubeslice_install_options }}"
      check_mode: false
      register: installed
      changed_when: installed.stdout != '' and (installed.stdout | from_json).changed

    - name: Restart what still runs outside its slice
      ansible.builtin.systemd:
        name: "{{ item }}"
        state: restarted
      loop: "{{ (installed.stdout | from_json).restarts_due }}"
      when: kubeslice_restart | bool

    # Left out under --check, where it would find the faults that the tasks above would have cured.
    - name: Check the node
      ansible.builtin.command:
        argv: "{{ [kubeslice_executable, 'check'] + kubeslice_input }}"
      changed_when: false
      when: not ansible_check_mode

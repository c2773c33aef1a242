# Puts kubeslice on each node, protects the node's daemons, and checks the result. It works in check mode.
#   scripts/build && ansible-playbook --inventory INVENTORY --become examples/ansible/playbook.yaml
- name: Provision the node's slices
  hosts: all
  gather_facts: false
  vars:
    kubeslice_file: "{{ playbook_dir }}/../../dist/kubeslice.pyz"
    kubeslice_executable: /usr/local/bin/kubeslice
    # kubeslice finds the kubelet's config by itself, and install records these for the other commands.
    kubeslice_install_options:
      [--preset=gke, --kube-reserved=pid=1000, --protection=full, --configure-kubelet, --timer]
    kubeslice_restart: false
    kubeslice_output: "{{ ['--output=json'] + (['--dry-run'] if ansible_check_mode else []) }}"

  tasks:
    - name: Put the one file on the node
      ansible.builtin.copy:
        src: "{{ kubeslice_file }}"
        dest: "{{ kubeslice_executable }}"
        owner: root
        group: root
        mode: "0755"
      register: copied

    - name: Provision the node, unless check mode has kept this kubeslice from it
      when: not (ansible_check_mode and copied.changed)
      block:
        # With check_mode off these run even under --check, where --dry-run tells what they would change.
        - name: Install the boot unit and the drop-ins
          ansible.builtin.command:
            argv: "{{ [kubeslice_executable, 'install'] + kubeslice_install_options + kubeslice_output }}"
          check_mode: false
          register: installed
          changed_when: installed.stdout != '' and (installed.stdout | from_json).changed

        - name: Apply the slices
          ansible.builtin.command:
            argv: "{{ [kubeslice_executable, 'apply'] + kubeslice_output }}"
          check_mode: false
          register: applied
          changed_when: applied.stdout != '' and (applied.stdout | from_json).changed

        - name: Make the restarts that install lists
          ansible.builtin.systemd:
            name: "{{ item }}"
            state: restarted
          loop: "{{ (installed.stdout | from_json).restarts_due }}"
          when: kubeslice_restart | bool

    # Left out under --check, where it would find the faults that the tasks above would have cured.
    - name: Check the node
      ansible.builtin.command:
        argv: ["{{ kubeslice_executable }}", check]
      changed_when: false
      when: not ansible_check_mode

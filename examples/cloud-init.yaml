#cloud-config
# For an image that has kubeslice, a runtime and the kubelet. Join the cluster after these commands.
write_files:
  # Give the kubelet this folder too, with --config-dir, so that both read the same numbers.
  - path: /etc/kubernetes/kubelet.conf.d/50-reservations.conf
    permissions: "0644"
    content: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      kubeReserved: {cpu: 500m, memory: 1Gi, pid: "1000"}
      kubeReservedCgroup: /podruntime.slice
      systemReserved: {cpu: 250m, memory: 512Mi, pid: "1000"}

runcmd:
  # kubeadm writes these two files when the node joins. They are read from then on.
  - - kubeslice
    - install
    - --protection=full
    - --config=/var/lib/kubelet/config.yaml
    - --config=/var/lib/kubelet/kubeadm-flags.env
    - --config-dir=/etc/kubernetes/kubelet.conf.d
  - [kubeslice, apply]
  # The runtime started before its drop-in was there.
  - [systemctl, try-restart, containerd.service, kubelet.service]
  - [kubeslice, check]

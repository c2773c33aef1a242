# A small node. The kubelet's own config file serves as well: kubeslice passes over what does not concern it.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
kubeReserved:
  cpu: "200m"
  memory: "512Mi"
  pid: "1000"
systemReserved:
  cpu: "100m"
  memory: "256Mi"
kubeReservedCgroup: /podruntime.slice
systemReservedCgroup: /system.slice
enforceNodeAllocatable: [pods]

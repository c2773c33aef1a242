# For nodes that forget an installation at each reboot and take no start-up script, as GKE's COS nodes do.
# The pod runs the one command on its node whenever its container starts, and then sleeps.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kubeslice, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: kubeslice}
  template:
    metadata:
      labels: {app: kubeslice}
    spec:
      hostPID: true
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: install
          image: busybox:1.37
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          env:
            # Serve dist/kubeslice.pyz where the nodes can reach it, and fill in its address and its checksum.
            - {name: URL, value: "https://files.example.com/kubeslice.pyz"}
            - {name: SHA256, value: CHECKSUM}
            # The folder must be one from which the node may run programs.
            - {name: PROGRAM, value: /home/kubernetes/bin/kubeslice}
          command:
            - busybox
            - sh
            - -ec
            # systemd-run keeps the command out of this pod's limits, and carries it through the kubelet's restart.
            - |
              on_node() { busybox nsenter -t 1 -m -- /usr/bin/systemd-run --quiet --wait --pipe --collect "$@"; }
              on_node curl --fail --silent --show-error --location --retry 5 --output "$PROGRAM.new" "$URL"
              echo "$SHA256  $PROGRAM.new" | on_node sha256sum --check
              on_node chmod 755 "$PROGRAM.new"
              on_node mv "$PROGRAM.new" "$PROGRAM"
              on_node "$PROGRAM" install --protection full --configure-kubelet --restart
              exec busybox sleep 2147483647
      terminationGracePeriodSeconds: 1

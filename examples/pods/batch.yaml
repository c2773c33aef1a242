# BestEffort: it requests nothing, so any use puts it early in the order of eviction.
apiVersion: v1
kind: Pod
metadata:
  name: batch
spec:
  containers:
    - name: worker
      command: [sh, -c]
      args: ["while true; do head -c 20M /dev/zero | sha256sum; sleep 5; done"]

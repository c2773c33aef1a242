# Guaranteed: its requests default to its limits.
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  priority: 1000
  containers:
    - name: store
      command: [sleep, infinity]
      resources:
        limits: {cpu: 500m, memory: 256Mi}

# Burstable: it requests less than its limit.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: server
      command: [sleep, infinity]
      resources:
        requests: {cpu: 250m, memory: 64Mi}
        limits: {memory: 128Mi}

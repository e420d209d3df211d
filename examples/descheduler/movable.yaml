# Small jobs that Muster may move to make room for a waiting gang.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: evaluate
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: evaluate}
  template:
    metadata:
      labels: {app: evaluate}
      annotations:
        muster.dev/movable: "true"
    spec:
      schedulerName: muster
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 2}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evaluate
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: evaluate}

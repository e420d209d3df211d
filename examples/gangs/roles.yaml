# A Volcano PodGroup with two roles. The launcher and two of the three workers start together, and
# the third worker joins them if there is room.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: mpi
spec:
  minMember: 3
  minTaskMember:
    launcher: 1
    worker: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mpi-launcher
spec:
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: mpi
        volcano.sh/task-spec: launcher
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: launcher
          image: example.com/trainer
          resources:
            requests:
              cpu: 2
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mpi-worker
spec:
  replicas: 3
  # By default a StatefulSet makes each pod only once the last one runs, so no gang could form.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: mpi-worker
  template:
    metadata:
      labels:
        app: mpi-worker
      annotations:
        scheduling.k8s.io/group-name: mpi
        volcano.sh/task-spec: worker
    spec:
      schedulerName: muster
      containers:
        - name: worker
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8

# Five pods that ask for one rack. The sandbox's racks have four nodes, so they wait.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: too-wide
spec:
  minMember: 5
  networkTopology:
    mode: hard
    highestTierAllowed: 1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: too-wide
spec:
  completionMode: Indexed
  parallelism: 5
  completions: 5
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: too-wide
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8

# A pipeline of two stages: each stage in one rack, and both under one spine.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: pipeline
spec:
  minMember: 6
  networkTopology:
    mode: hard
    highestTierAllowed: 2
  subGroupPolicy:
    - name: stage
      subGroupSize: 3
      minSubGroups: 2
      matchLabelKeys: [stage]
      networkTopology:
        mode: hard
        highestTierAllowed: 1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pipeline-first
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      labels:
        stage: first
      annotations:
        scheduling.k8s.io/group-name: pipeline
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pipeline-second
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      labels:
        stage: second
      annotations:
        scheduling.k8s.io/group-name: pipeline
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8

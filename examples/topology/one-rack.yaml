# Four pods that start together, in one rack. It needs no PodGroup.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-rack
  annotations:
    muster.dev/min-replicas: "4"
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      annotations:
        volcano.sh/network-topology-mode: hard
        volcano.sh/network-topology-highest-tier: "1"
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8

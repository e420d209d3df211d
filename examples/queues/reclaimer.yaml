# Research needs 8 nodes, which is within its share. Four are idle, and product gives back four.
apiVersion: batch/v1
kind: Job
metadata:
  name: reclaimer
  annotations:
    muster.dev/min-replicas: "8"
    muster.dev/run-time: 2h
    scheduling.volcano.sh/queue-name: research
spec:
  completionMode: Indexed
  parallelism: 8
  completions: 8
  # Without this, each eviction counts against the Job's backoffLimit.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              nvidia.com/gpu: 8

# Product takes 12 of the sandbox's 16 nodes, though its share is 4. It can go on with 4.
apiVersion: batch/v1
kind: Job
metadata:
  name: borrower
  annotations:
    muster.dev/min-replicas: "4"
    muster.dev/run-time: 8h
    scheduling.volcano.sh/queue-name: product
spec:
  completionMode: Indexed
  parallelism: 12
  completions: 12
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

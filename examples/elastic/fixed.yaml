# A gang of six that runs for five seconds. An elastic job shrinks to let it start.
apiVersion: batch/v1
kind: Job
metadata:
  name: fixed
  annotations:
    muster.dev/min-replicas: "6"
spec:
  parallelism: 6
  completions: 6
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, "5"]
          resources:
            limits:
              nvidia.com/gpu: 1

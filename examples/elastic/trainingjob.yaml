# A PaddlePaddle job: a master, two parameter servers, and 2 to 6 trainers of one GPU.
apiVersion: paddlepaddle.org/v1
kind: TrainingJob
metadata:
  name: words
spec:
  fault_tolerant: true
  passes: 10
  trainer:
    entrypoint: python train.py
    workspace: /workspace/words
    min-instance: 2
    max-instance: 6
    resources:
      requests: {cpu: "4", memory: 8Gi}
      limits: {nvidia.com/gpu: 1}
  pserver:
    min-instance: 2
    resources:
      requests: {cpu: "2", memory: 4Gi}

# Research is due three quarters of the cluster, and product one quarter. Either borrows the rest
# while the other is idle.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  weight: 3
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: product
spec:
  weight: 1
  capability:
    nvidia.com/gpu: 96

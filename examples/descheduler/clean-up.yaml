# Removes failed and crash-looping pods, and empties nodes that use few of their GPUs.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictTotal: 20
profiles:
  - name: tidy
    plugins:
      deschedule:
        enabled: [RemoveFailedPods, RemovePodsHavingTooManyRestarts]
      balance:
        enabled: [HighNodeUtilization]
    pluginConfig:
      - name: DefaultEvictor
        args:
          evictFailedBarePods: true
          minPodAge: 10m
      - name: RemovePodsHavingTooManyRestarts
        args:
          podRestartThreshold: 50
      - name: HighNodeUtilization
        args:
          thresholds: {nvidia.com/gpu: 25}
          evictionModes: [OnlyThresholdingResources]

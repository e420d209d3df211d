# Two trials are guaranteed, and up to six more run while GPUs are idle.
# The sandbox's kubelet plays each trial: it prints the scripted log over ten seconds.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: spare-gpus
  annotations:
    muster.dev/max-parallel-trials: "8"
spec:
  objective:
    type: minimize
    objectiveMetricName: loss
  algorithm:
    algorithmName: sobol
  earlyStopping:
    algorithmName: medianstop
    algorithmSettings:
      - {name: start_step, value: "1"}
  parallelTrialCount: 2
  maxTrialCount: 24
  parameters:
    - name: rate
      parameterType: double
      feasibleSpace: {min: "0.001", max: "1", distribution: logUniform}
  trialTemplate:
    primaryContainerName: train
    trialParameters:
      - {name: rate, reference: rate}
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          metadata:
            annotations:
              muster.dev/sandbox-run-seconds: "10"
              muster.dev/sandbox-log: loss=${trialParameters.rate}
          spec:
            restartPolicy: Never
            containers:
              - name: train
                image: trainer
                resources:
                  limits: {nvidia.com/gpu: 1}

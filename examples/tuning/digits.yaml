# Tunes a support vector machine on scikit-learn's handwritten digits.
# It runs as it is under `muster sandbox --run-commands`, with the Python that Muster runs in.
# On a real cluster, name an image that has scikit-learn.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy
    goal: 0.99
  algorithm:
    algorithmName: tpe
    algorithmSettings:
      - {name: n_startup_trials, value: "4"}
      - {name: random_state, value: "1"}
  parallelTrialCount: 2
  maxTrialCount: 10
  maxFailedTrialCount: 2
  parameters:
    - name: c
      parameterType: double
      feasibleSpace: {min: "0.1", max: "100", distribution: logUniform}
    - name: gamma
      parameterType: double
      feasibleSpace: {min: "0.00001", max: "0.01", distribution: logUniform}
  trialTemplate:
    primaryContainerName: train
    trialParameters:
      - {name: c, reference: c}
      - {name: gamma, reference: gamma}
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: train
                image: your-registry/scikit-learn
                resources:
                  requests: {cpu: "1"}
                command: [python, -c]
                args:
                  - |
                    import sys
                    from sklearn.datasets import load_digits
                    from sklearn.model_selection import train_test_split
                    from sklearn.svm import SVC

                    images, digits = load_digits(return_X_y=True)
                    train, test, train_digits, test_digits = train_test_split(
                        images, digits, random_state=0
                    )
                    model = SVC(C=float(sys.argv[1]), gamma=float(sys.argv[2]))
                    model.fit(train, train_digits)
                    print(f"accuracy={model.score(test, test_digits):.4f}")
                  - ${trialParameters.c}
                  - ${trialParameters.gamma}

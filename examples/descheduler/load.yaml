# Moves pods off nodes whose measured CPU or memory use stays high.
# muster run --config examples/descheduler/load.yaml
apiVersion: descheduler/v1alpha2
kind: DeschedulerConfiguration
deschedulingInterval: 1m
profiles:
  - name: hot-nodes
    plugins:
      balance:
        enabled:
          - name: LowNodeLoad
    pluginConfig:
      - name: LowNodeLoad
        args:
          lowThresholds: {cpu: 40, memory: 50}
          highThresholds: {cpu: 80, memory: 85}
      - name: MigrationController
        args:
          maxMigratingGlobally: 4
          namespaces:
            exclude: [kube-system]

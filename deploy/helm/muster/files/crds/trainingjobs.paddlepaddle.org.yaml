# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.paddlepaddle.org
spec:
  group: paddlepaddle.org
  names:
    kind: TrainingJob
    listKind: TrainingJobList
    plural: trainingjobs
    singular: trainingjob
    shortNames:
    - tj
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A master, parameter servers and trainers. An empty or zero
              field takes its default.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              image:
                type: string
              port:
                type: integer
              ports_num:
                type: integer
              ports_num_for_sparse:
                type: integer
              fault_tolerant:
                type: boolean
              passes:
                type: integer
              host_network:
                type: boolean
              volumes:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              VolumeMounts:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              trainer:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  min-instance:
                    type: integer
                  max-instance:
                    type: integer
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      requests:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      limits:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                  entrypoint:
                    type: string
                  workspace:
                    type: string
              pserver:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  min-instance:
                    type: integer
                  max-instance:
                    type: integer
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      requests:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      limits:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
              master:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  etcd-endpoint:
                    type: string
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      requests:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      limits:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              state:
                type: string
              reason:
                type: string
              message:
                type: string
              trainers:
                type: integer
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: State
      jsonPath: .status.state
      type: string
    - name: Trainers
      jsonPath: .status.trainers
      type: integer
    - name: Min
      jsonPath: .spec.trainer.min-instance
      type: integer
    - name: Max
      jsonPath: .spec.trainer.max-instance
      type: integer
    - name: Message
      jsonPath: .status.message
      type: string
      priority: 1
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date

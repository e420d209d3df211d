# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: Queue
    listKind: QueueList
    plural: queues
    singular: queue
    shortNames:
    - q
    - queue-v1beta1
  scope: Cluster
  versions:
  - name: v1beta1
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
            description: A team's share of the cluster.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              parent:
                type: string
              weight:
                maximum: 65535
                minimum: 1
                type: integer
              priority:
                minimum: 0
                type: integer
              reclaimable:
                type: boolean
              capability:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              deserved:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              guarantee:
                description: Resources that are kept for the queue even while it is
                  idle.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  resource:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
              affinity:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dequeueStrategy:
                enum:
                - fifo
                - traverse
                type: string
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              state:
                enum:
                - Closed
                - Closing
                - Open
                - Unknown
                type: string
              allocated:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              pending:
                minimum: 0
                type: integer
              inqueue:
                minimum: 0
                type: integer
              running:
                minimum: 0
                type: integer
              completed:
                minimum: 0
                type: integer
              unknown:
                minimum: 0
                type: integer
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Parent
      jsonPath: .spec.parent
      type: string
    - name: State
      jsonPath: .status.state
      type: string
    - name: Weight
      jsonPath: .spec.weight
      type: integer
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date

# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podmigrationjobs.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  names:
    kind: PodMigrationJob
    listKind: PodMigrationJobList
    plural: podmigrationjobs
    singular: podmigrationjob
    shortNames:
    - pmj
  scope: Cluster
  versions:
  - name: v1alpha1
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
            description: Moves one pod to another node.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              podRef:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  namespace:
                    type: string
                  name:
                    type: string
                  uid:
                    type: string
              mode:
                enum:
                - EvictDirectly
                - ReservationFirst
                type: string
              ttl:
                description: How long the job may take, such as 5m.
                type: string
              paused:
                type: boolean
              deleteOptions:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  gracePeriodSeconds:
                    minimum: 0
                    type: integer
                  dryRun:
                    type: array
                    items:
                      type: string
              reservationOptions:
                description: Muster holds room itself, so a job that names a Reservation
                  fails.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  reservationRef:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      namespace:
                        type: string
                      name:
                        type: string
                      uid:
                        type: string
                  template:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
            required:
            - podRef
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              phase:
                type: string
              status:
                type: string
              reason:
                type: string
              message:
                type: string
              nodeName:
                description: The destination.
                type: string
              podRef:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  namespace:
                    type: string
                  name:
                    type: string
                  uid:
                    type: string
                description: The replacement.
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.phase
      type: string
    - name: Status
      jsonPath: .status.status
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Node
      jsonPath: .status.nodeName
      type: string
    - name: PodNamespace
      jsonPath: .spec.podRef.namespace
      type: string
    - name: Pod
      jsonPath: .spec.podRef.name
      type: string
    - name: NewPod
      jsonPath: .status.podRef.name
      type: string
    - name: TTL
      jsonPath: .spec.ttl
      type: string
      priority: 1
    - name: Message
      jsonPath: .status.message
      type: string
      priority: 1

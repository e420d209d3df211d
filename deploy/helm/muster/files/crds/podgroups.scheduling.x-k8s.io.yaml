# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - pg
    - pgs
  scope: Namespaced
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
            description: 'A gang: at least minMember of its pods start together, or
              none does.'
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              minMember:
                minimum: 1
                type: integer
              minResources:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              scheduleTimeoutSeconds:
                type: integer
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              phase:
                type: string
              occupiedBy:
                type: string
              scheduleStartTime:
                type: string
              running:
                minimum: 0
                type: integer
              succeeded:
                minimum: 0
                type: integer
              failed:
                minimum: 0
                type: integer
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.phase
      type: string
    - name: MinMember
      jsonPath: .spec.minMember
      type: integer
    - name: Running
      jsonPath: .status.running
      type: integer
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date

# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - pg
    - podgroup-v1beta1
  scope: Namespaced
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
            description: 'A gang: at least minMember of its pods start together, or
              none does.'
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              minMember:
                minimum: 0
                type: integer
              minTaskMember:
                type: object
                additionalProperties:
                  type: integer
              minResources:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              queue:
                type: string
              priorityClassName:
                type: string
              networkTopology:
                description: 'How far apart in the network the pods may be: a requirement
                  if hard, a wish if soft.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  mode:
                    enum: &id001
                    - hard
                    - soft
                    type: string
                  highestTierAllowed:
                    minimum: 0
                    type: integer
                  highestTierName:
                    type: string
              subGroupPolicy:
                type: array
                items:
                  description: Divides the selected pods into subgroups, each with
                    a network limit of its own.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name:
                      type: string
                    labelSelector:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    matchLabelKeys:
                      type: array
                      items:
                        type: string
                    subGroupSize:
                      minimum: 1
                      type: integer
                    minSubGroups:
                      minimum: 0
                      type: integer
                    networkTopology:
                      description: 'How far apart in the network the pods may be:
                        a requirement if hard, a wish if soft.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        mode:
                          enum: *id001
                          type: string
                        highestTierAllowed:
                          minimum: 0
                          type: integer
                        highestTierName:
                          type: string
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              phase:
                type: string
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
              running:
                minimum: 0
                type: integer
              succeeded:
                minimum: 0
                type: integer
              failed:
                minimum: 0
                type: integer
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
    - name: Queue
      jsonPath: .spec.queue
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date

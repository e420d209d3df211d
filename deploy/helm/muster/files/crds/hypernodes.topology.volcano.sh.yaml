# Made from shared/resources by: python -m tests.deploy.generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  names:
    kind: HyperNode
    listKind: HyperNodeList
    plural: hypernodes
    singular: hypernode
    shortNames:
    - hn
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
            description: A domain of the network, such as a rack. A lower tier is
              closer together.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              tier:
                minimum: 0
                type: integer
              tierName:
                type: string
              members:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      enum:
                      - HyperNode
                      - Node
                      type: string
                    selector:
                      description: Chooses members in exactly one of three ways.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        exactMatch:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            name:
                              type: string
                          required:
                          - name
                        regexMatch:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            pattern:
                              type: string
                          required:
                          - pattern
                        labelMatch:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
            required:
            - tier
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              nodeCount:
                minimum: 0
                type: integer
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
    - name: Tier
      jsonPath: .spec.tier
      type: integer
    - name: TierName
      jsonPath: .spec.tierName
      type: string
    - name: NodeCount
      jsonPath: .status.nodeCount
      type: integer
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date

# The sandbox's first spine and its two racks, with one kind of selector each.
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: rack-0
spec:
  tier: 1
  tierName: rack
  members:
    - type: Node
      selector:
        labelMatch:
          matchLabels:
            muster.dev/rack: rack-0
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: rack-1
spec:
  tier: 1
  tierName: rack
  members:
    - type: Node
      selector:
        regexMatch:
          pattern: ^node-0[4-7]$  # Without ^ and $, it would match anywhere in a name.
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: spine-0
spec:
  tier: 2
  tierName: spine
  members:
    - type: HyperNode
      selector:
        exactMatch:
          name: rack-0
    - type: HyperNode
      selector:
        exactMatch:
          name: rack-1

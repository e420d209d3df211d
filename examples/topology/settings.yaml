# muster run --config examples/topology/settings.yaml
topology:
  levels:  # node labels, widest first
    - muster.dev/spine
    - muster.dev/rack

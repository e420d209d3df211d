# Moves one pod of movable.yaml to another node, once room is held there.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: PodMigrationJob
metadata:
  name: move-evaluate-0
spec:
  podRef: {namespace: default, name: evaluate-0}
  mode: ReservationFirst
  ttl: 5m

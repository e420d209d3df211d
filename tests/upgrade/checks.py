"""What must hold of an upgrade, beyond the guarantees that hold under faults."""

from tests.chaos.checker import world as w
from tests.chaos.checker.world import Violation, World

_UNREADABLE = ("dropped a message", "dropped a record", "unreadable", "Traceback")


def check_evictions(changes):
    """With no fault, no gang is released, and none has two sets of victims for one start."""
    world, violations = World(), []
    holds, moved = {}, set()  # the hold that names each victim, by UID; pods' names
    cleared = {}  # by waiting gang: the hold for which pods have been stopped
    for change in sorted(changes, key=lambda change: change.version):
        old, new = world.apply(change), change.manifest
        if hold := w.hold_of(new):
            holds |= dict.fromkeys(hold.get("victims", ()), hold)
        if change.kind == "migrations":
            moved.add(new["spec"]["podRef"]["name"])
        if change.kind == "pods" and w.node_of(new) and not (old and w.node_of(old)):
            cleared = _still_waiting(cleared, world, new)
        for pod in _stopped(world, change, old):
            if hold := holds.get(w.uid(pod)):
                gang = w.claimant_of(hold)
                # A move's hold is for one pod's replacement, and names no gang.
                if gang and cleared.setdefault(gang, hold["id"]) != hold["id"]:
                    violations.append(Violation(3, f"room was cleared twice for {gang}"))
            elif w.name(pod) not in moved:
                violations.append(Violation(1, f"{w.name(pod)} was stopped as its gang broke"))
    return list(dict.fromkeys(violations))


def check_logs(replicas):
    return [
        Violation(4, f"{replica.log} has: {line}")
        for replica in replicas
        for words in _UNREADABLE
        for line in [each for each in replica.output().splitlines() if words in each][:1]
    ]


def _stopped(world, change, old):
    """Return the running pods that the change evicts or requeues."""
    new = change.manifest
    if change.kind == "pods" and old and w.was_evicted(new) and not w.was_evicted(old):
        return [new]
    if change.kind == "jobs" and old and w.is_requeuing(new) and not w.is_requeuing(old):
        return [pod for pod in world.pods_of(new) if w.node_of(pod) and w.is_live(pod)]
    return []


def _still_waiting(cleared, world, bound):
    """Drop the gang that has started, and those whose room a higher priority may have taken."""
    gangs = world.gangs()

    def priority(name):
        group = world["groups"].get(name, {}).get("spec", {})
        urgent = any(pod["spec"].get("priority") for pod in gangs[name].pods)
        return urgent or bool(group.get("priorityClassName"))

    started = world.gang_name(bound)
    return {
        gang: hold
        for gang, hold in cleared.items()
        if gang != started and gang in gangs and priority(gang) >= priority(started)
    }

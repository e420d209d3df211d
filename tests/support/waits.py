"""Waiting for what Muster says about a gang."""

from tests.support.cluster import condition

GROUPS = "podgroups.scheduling.volcano.sh"


def wait_reason(kube, pod, reason=None, saying=""):
    """Returns the pod's `PodScheduled` condition, once it is false with that reason and text."""

    def shown(manifest):
        found = condition(manifest, "PodScheduled")
        matches = reason in (None, found["reason"]) and saying in found["message"]
        return found["status"] == "False" and matches

    return condition(kube.wait_for("pods", pod, shown), "PodScheduled")


def wait_group(kube, name, phase, kind=GROUPS, **counts):
    def shown(manifest):
        return ({"phase": phase} | counts).items() <= manifest["status"].items()

    return kube.wait_for(kind, name, shown)

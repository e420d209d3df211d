"""Elastic workloads and their pods, as records."""

from msgspec.structs import replace

from shared.model import names
from tests.support.builders import pod, workload


def bounds(least, most, step=None, cooldown=None):
    """The annotations of an elastic workload."""
    given = {
        names.MIN_REPLICAS: least,
        names.MAX_REPLICAS: most,
        names.STEP: step,
        names.COOLDOWN: cooldown,
    }
    return {key: str(value) for key, value in given.items() if value is not None}


def elastic_job(name, least, most, size, *, step=None, cooldown=None, like=None, **fields):
    """An Indexed Job. `like` holds the arguments of its pods' builder."""
    annotations = bounds(least, most, step, cooldown) | fields.pop("annotations", {})
    defaults = {"replicas": size, "ordinal": True, "annotations": annotations}
    job = workload(name, **(defaults | fields))
    return replace(job, template=pod(name, owner=job.ref, **(like or {})))


def pods_of(job, nodes):
    """One pod for each entry of `nodes`, in order of rank; an empty entry leaves it pending."""
    return [
        replace(
            job.template,
            name=f"{job.name}-{rank}",
            uid=f"uid-{job.name}-{rank}",
            node=node,
            phase="Running" if node else "Pending",
            ready=bool(node),
        )
        for rank, node in enumerate(nodes)
    ]

"""The work that is lost when a pod is stopped."""

from shared.model import names
from shared.model.amounts import gpus
from shared.model.pod import Pod
from shared.model.record import Record
from shared.model.times import parse_time


def work_lost(pod: Pod, group: Record | None, now: float) -> float:
    """GPU-seconds since it started, or since the last checkpoint that it or its group states."""
    saved = pod.bound_at
    for record in (pod, group):
        if record and (text := record.annotations.get(names.LAST_CHECKPOINT)):
            saved = max(saved, _checkpoint_time(text))
    return gpus(pod.shape.requests) * max(now - saved, 0.0)


def _checkpoint_time(text: str) -> float:
    """RFC 3339, or Unix seconds. Anything else counts as no checkpoint."""
    try:
        return float(int(text.partition(".")[0]))
    except (ValueError, OverflowError):
        return parse_time(text) or 0.0

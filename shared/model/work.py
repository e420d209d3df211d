"""What a running pod says about being stopped, and the work that stopping it loses."""

from shared.model import names
from shared.model.amounts import gpus
from shared.model.pod import Pod
from shared.model.record import Record
from shared.model.times import parse_time


def stated(key: str, *records: Record | None) -> str | None:
    """The first record's word that has one, as an annotation or a label."""
    for record in records:
        if record and (word := record.annotations.get(key) or record.labels.get(key)):
            return word
    return None


def is_movable(pod: Pod, group: Record | None) -> bool:
    return stated(names.MOVABLE, pod, group) == "true"


def work_rate(pod: Pod) -> float:
    """Its GPUs. A pod without any counts a little, so that younger work still goes first."""
    return gpus(pod.shape.requests) or 0.001


def work_lost(pod: Pod, checkpoint: float, now: float) -> float:
    """GPU-seconds since it started, or since the checkpoint."""
    return work_rate(pod) * max(now - max(pod.bound_at, checkpoint), 0.0)


def checkpoint_of(record: Record | None) -> float | None:
    """RFC 3339, or Unix seconds. Zero where it states none, and None where that is no time."""
    if not record or (text := record.annotations.get(names.LAST_CHECKPOINT)) is None:
        return 0.0
    try:
        return float(int(text.partition(".")[0]))
    except (ValueError, OverflowError):
        return parse_time(text)

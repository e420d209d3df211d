"""Lets pods share their equal parts, which takes less than half the memory of a copy each."""

import msgspec
from msgspec.structs import force_setattr

from shared.model.pod import Pod
from shared.model.shape import Shape

MOST_SHAPES = 20_000
_OFTEN_EQUAL = (
    "namespace",
    "labels",
    "annotations",
    "scheduler",
    "owner",
    "phase",
    "qos",
    "images",
)

_fingerprint = msgspec.msgpack.Encoder().encode


class Sharing:
    """Pods of one workload mostly come together, so each is compared with the one before."""

    def __init__(self) -> None:
        self._previous = Pod(name="")
        self._shapes: dict[bytes, Shape] = {}

    def apply_to(self, pod: Pod) -> None:
        """Changes a frozen pod, so nobody else may have seen it yet. A copy would cost double."""
        previous, self._previous = self._previous, pod
        for field in _OFTEN_EQUAL:
            if getattr(pod, field) == (part := getattr(previous, field)):
                force_setattr(pod, field, part)
        same = pod.shape == previous.shape
        force_setattr(pod, "shape", previous.shape if same else self._known(pod.shape))

    def _known(self, shape: Shape) -> Shape:
        if len(self._shapes) > MOST_SHAPES:
            self._shapes.clear()
        return self._shapes.setdefault(_fingerprint(shape), shape)

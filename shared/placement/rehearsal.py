"""Tries moves out on the cluster's books, and takes them back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from shared.model.pod import Pod
from shared.placement.checking import violation
from shared.placement.cluster import Cluster


class Rehearsal:
    """Everything is undone at the end of a `with` block."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._log: list[tuple[str, Pod | None, Pod | None]] = []  # UID, before, after

    def __enter__(self) -> "Rehearsal":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.roll_back(0)

    def remove(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._change(pod.uid, None)

    def put(self, pod: Pod, node: str) -> None:
        self._change(pod.uid, replace(pod, node=node))

    def try_put(self, pod: Pod, node: str) -> str:
        """Puts a pod that has no place on the node, or names the rule that this would break."""
        if not (broken := violation(self.cluster, replace(pod, node=""), node)):
            self.put(pod, node)
        return broken

    def try_move(self, pods: Iterable[Pod], nodes: Mapping[str, str]) -> str:
        """Moves all the pods, or none. `nodes` is by UID, in the order of placing."""
        mark, by_uid = self.mark(), {pod.uid: pod for pod in pods}
        self.remove(by_uid.values())
        for uid, node in nodes.items():
            if uid in by_uid and (broken := self.try_put(by_uid[uid], node)):
                self.roll_back(mark)
                return f"{node}: {broken}"
        return ""

    def destinations(self) -> dict[str, str]:
        """Where pods were put, by UID, in the order in which they were."""
        return {uid: after.node for uid, _, after in self._log if after}

    def mark(self) -> int:
        return len(self._log)

    def roll_back(self, mark: int) -> None:
        while len(self._log) > mark:
            uid, before, _ = self._log.pop()
            self._write(uid, before)

    @contextmanager
    def from_the_start(self) -> Iterator[None]:
        """Undoes everything for the length of the block, and then does it again."""
        log = list(self._log)
        self.roll_back(0)
        yield
        self.roll_back(0)
        for uid, _, after in log:
            self._change(uid, after)

    def _change(self, uid: str, after: Pod | None) -> None:
        self._log.append((uid, self.cluster.charged(uid), after))
        self._write(uid, after)

    def _write(self, uid: str, pod: Pod | None) -> None:
        if pod:
            self.cluster.charge(pod)
        else:
            self.cluster.discharge(uid)

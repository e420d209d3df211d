"""Checks that the history service's totals are what the recorded pods held, each counted once."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from tests.chaos.checker import shared_gpus
from tests.chaos.checker import world as w

# How late the service may learn of a change without noting a gap, as behind a slow watch.
LAG = 12


@dataclass
class _Life:
    pod: dict  # as it was last seen
    start: float
    ended: float | None = None  # when it was first seen to have
    removed: float | None = None


def check_accounting(changes, listing, usage):
    """`listing` and `usage` are the JSON of all gangs, and of all usage up to that moment."""
    least, most, pods = Counter(), Counter(), Counter()
    for life in _lives(changes):
        used, name = w.used_by([life.pod]), _job_of(life.pod)
        gpus = int(used[w.GPU] + used[w.VGPUS]) + shared_gpus.claimed_part(life.pod)
        earliest, latest = _bounds_of_end(life, listing["gaps"], int(listing["time"]))
        least[name] += gpus * max(earliest - life.start, 0)
        most[name] += gpus * max(latest - life.start, 0)
        pods[name] += 1
    gangs = defaultdict(list)
    for gang in listing["gangs"]:
        gangs[gang["owner"] or gang["name"]].append(gang)

    found = []
    for name in sorted({*pods, *gangs}):
        counted, starts = (sum(g[key] for g in gangs[name]) for key in ("gpu_seconds", "starts"))
        if not least[name] <= counted <= most[name]:
            held = f"{least[name]:.0f} to {most[name]:.0f}"
            found.append(f"history has {counted:.0f} GPU-seconds for {name}, which held {held}")
        if starts > pods[name]:
            found.append(f"history has {starts} starts of {name}, which had {pods[name]} pods")
    of_gangs = sum(gang["gpu_seconds"] for gang in listing["gangs"])
    of_usage = sum(row["gpu_hours"] for row in usage["rows"]) * 3600
    if abs(of_usage - of_gangs) > 0.001:
        found.append(f"usage has {of_usage:g} GPU-seconds, and the gangs have {of_gangs:g}")
    return [w.Violation(4, text) for text in found]


def _lives(changes):
    lives = {}
    for change in changes:
        pod = change.manifest
        if change.kind == "pods" and w.is_musters(pod) and w.node_of(pod):
            scheduled = w.condition(pod, "PodScheduled").get("lastTransitionTime")
            start = _seconds(scheduled or pod["metadata"]["creationTimestamp"])
            life = lives.setdefault(w.uid(pod), _Life(pod, start))
            life.pod, life.removed = pod, change.time if change.deleted else None
            life.ended = life.ended or (change.time if w.has_ended(pod) else None)
    return lives.values()


def _bounds_of_end(life, gaps, now):
    """Returns the earliest and the latest time up to which history may count the pod."""
    statuses = life.pod["status"].get("containerStatuses", ())
    ends = [each["state"].get("terminated", {}).get("finishedAt") for each in statuses]
    finished = max(map(_seconds, ends)) if w.has_ended(life.pod) and ends and all(ends) else None
    if life.removed is None:
        return (
            (finished, finished)
            if finished
            else (life.start if w.has_ended(life.pod) else now, now)
        )
    end = finished or life.ended or life.removed
    near = [gap for gap in gaps if gap["start"] - LAG < life.removed and end < gap["end"] + LAG]
    if finished and life.removed - finished > LAG and not near:
        return finished, finished
    # It may have gone unseen, and then counts up to the start of a gap or until its absence shows.
    return min([end, *(gap["start"] for gap in near)]) - LAG, life.removed + LAG


def _job_of(pod):
    group = w.annotation(pod, "scheduling.k8s.io/group-name")
    return w.owner(pod).get("name") or group or w.name(pod)


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()

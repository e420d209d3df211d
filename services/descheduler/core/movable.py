"""What a pod must be for anyone to move it."""

from collections.abc import Collection, Container, Iterator
from itertools import chain

from services.descheduler.core.survey import Survey
from shared.gangs.gang import Gang
from shared.gangs.membership import group_key
from shared.gangs.roles import integer
from shared.model import names
from shared.model.pod import Pod
from shared.model.record import Record
from shared.model.work import is_movable, stated

CRITICAL_PRIORITY = 2_000_000_000
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
_FORBIDDING_COST = 2_147_483_647


def opts_in(survey: Survey, pod: Pod) -> bool:
    return is_movable(pod, survey.group_of(pod))


def marked_pods(survey: Survey) -> Iterator[Pod]:
    """All pods that may opt in, found without asking each for its group. Some may come twice."""
    state = survey.state
    yield from filter(_word, state.pods.values())
    for group in filter(
        _word, chain(state.volcano_groups.values(), state.coscheduling_groups.values())
    ):
        yield from survey.owned_by(group_key(group))


def _word(record: Record) -> str | None:
    return stated(names.MOVABLE, record)


def why_fixed(pod: Pod) -> str:
    """What rules out an eviction, whatever a policy says."""
    if pod.mirror:
        return "it is a static pod"
    if pod.terminating:
        return "it is terminating"
    if not pod.node:
        return "it is on no node"
    if integer(pod.annotations.get(EVICTION_COST)) == _FORBIDDING_COST:
        return f"its {EVICTION_COST} forbids it"
    return ""


def why_not_replaced(survey: Survey, pod: Pod, evictions: int = 1) -> str:
    """Why its owner would not make another, were so many of the owner's pods evicted."""
    if (ref := pod.owner) is None:
        return "it has no owner to recreate it"
    if pod.finished:
        return "it has finished"
    if (owner := survey.state.workloads.get(ref.uid)) is None:
        if ref.kind in ("DaemonSet", "Node"):
            return f"its {ref.kind} would recreate it on the same node"
        followed = (ref.api_version, ref.kind) in survey.settings.workload_kinds
        return f"its {ref.kind} {ref.name} is gone" if followed else ""
    if owner.finished or owner.suspended or owner.terminating:
        return f"its {ref.kind} {ref.name} makes no more pods"
    if not owner.survives(evictions):
        return f"its Job {ref.name} does not ignore disruptions, and has too few retries left"
    return ""


def can_spare(gang: Gang, going: Container[str]) -> bool:
    """Whether the gang's minimum holds without the pods that have these UIDs."""
    return not gang.missing_with(tuple(pod for pod in gang.bound if pod.uid not in going))


def breaks_gang(survey: Survey, pod: Pod, going: Collection[str]) -> str:
    """Why the pod may not follow the pods that have these UIDs on its own."""
    gang = None if pod.finished else survey.gang_of(pod)
    if gang is None or len(gang.bound) == 1 or can_spare(gang, {pod.uid, *going}):
        return ""
    return f"gang {gang.title} would fall below its minimum"

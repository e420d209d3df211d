"""What victims, and people who watch, are told about a remedy."""

from collections.abc import Iterator, Sequence

from services.allocator.core.clearing.terms import Ground, Means, Sacrifice
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import Eviction
from shared.model.hold import Move
from shared.model.pod import Pod

MOST_NAMED = 5


def eviction(taker: Gang, sacrifice: Sacrifice, pod: Pod) -> Eviction:
    victim = sacrifice.gang
    reason, why = {
        Ground.NONE: ("Reclaimed", "this trial ran on spare room"),
        Ground.PRIORITY: (
            "Preempted",
            f"its priority of {taker.priority} is above this gang's {victim.priority}",
        ),
        Ground.SHARE: (
            "Reclaimed",
            f"queue {victim.queue} is above its share, and queue {taker.queue} is within its own",
        ),
        Ground.OVERRUN: ("Preempted", "this gang has overrun its run time in reserved room"),
    }[sacrifice.ground]
    message = f"Evicted for gang {taker.title}: {why}"
    if job := sacrifice.ends_job:
        message += (
            f". Job {job.name} will fail: it has too few retries left, and its podFailurePolicy "
            "does not ignore DisruptionTarget"
        )
    return Eviction(pod=pod.ref, reason=reason, message=message)


def summary(sacrifices: Sequence[Sacrifice]) -> str:
    """For example, `team/a lost 2 pods and team/b were evicted`."""
    return _listed(
        [
            f"{each.gang.title} were evicted"
            if each.whole
            else f"{each.gang.title} lost {_pods(len(each.pods))}"
            for each in sacrifices
        ]
    )


def decisions(
    taker: Gang, sacrifices: Sequence[Sacrifice], moves: Sequence[Move], now: float
) -> Iterator[Decision]:
    parts = {
        Verb.SHRINK: [f"{each.gang.title} to {each.size}" for each in sacrifices if each.elastic],
        Verb.MOVE: [
            f"{move.pod.namespace}/{move.pod.name} to {move.destination.slots[0].node}"
            for move in moves
        ],
        Verb.EVICT: [
            f"{_pods(len(each.pods))} of {each.gang.title}"
            + (f" (Job {each.ends_job.name} will fail)" if each.ends_job else "")
            for each in sacrifices
            if each.means is not Means.SHRINK
        ],
    }
    for verb, texts in parts.items():
        if texts:
            yield Decision(time=now, gang=taker.key, action=verb, message=_listed(texts))


def _listed(texts: list[str]) -> str:
    others = len(texts) - MOST_NAMED
    return ", ".join(texts[:MOST_NAMED]) + (f" and {others} more" if others > 0 else "")


def _pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"

"""Sorts pods into gangs, and compares each gang with what is recorded of it.

It reads state rather than changes, so catching up after an outage is the same work as recording.
"""

import hashlib
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import msgspec

from services.history.core import terms
from services.history.core.deletions import DelayedDeletions
from services.history.core.rows import Member, Rows, Saved, Track
from services.history.core.timeline import SETTLE_SECONDS, Timeline, spans_of
from shared.gangs.membership import SINGLE_POD, find_group, gang_key, group_key, owners_of
from shared.messages.decision import Decision, Verb
from shared.messages.history import EventType, Gap, PastGang, Stage
from shared.messages.plan import Eviction
from shared.model.amounts import CPU
from shared.model.group import PodGroup
from shared.model.kinds import Kind
from shared.model.pod import Pod
from shared.model.pod_failure import disruption_of
from shared.model.record import Record
from shared.model.state import State
from shared.model.workload import Workload
from shared.settings import Settings

KINDS = (
    Kind.PODS,
    Kind.NODES,
    Kind.NAMESPACES,
    Kind.WORKLOADS,
    Kind.VOLCANO_GROUPS,
    Kind.COSCHEDULING_GROUPS,
    Kind.NATIVE_GROUPS,
    Kind.QUEUES,
    Kind.PRIORITY_CLASSES,
)

GAP_SECONDS = 5  # a longer time between two ticks is an outage
OWNER_SECONDS = 5  # how long a pod waits for its owner's record, which has another watch
# How long a gang without pods stays open while its owner lives: for a next stage or a new PodGroup;
# and for replacements, which a Job delays by up to ten minutes.
NEXT_STAGE_SECONDS = 30
REPLACEMENT_SECONDS = 900
EVICTION_SECONDS = 120  # how long the binder's reason waits for its pod to stop
# A watcher that takes over may briefly show pods that have gone, so they are remembered so long.
REMEMBER_SECONDS = 600
MOST_REMEMBERED = 4096  # gangs that have ended and gone, however many do so in that time
ITEMS_PER_STEP = 250  # pods or gangs; a large cluster's first tick would outlast the Lease

_WAITS = {Verb.WAIT: EventType.WAITED, Verb.RESERVE: EventType.RESERVED}
_Step = tuple[int, int, Callable[[], None]]  # a time, a rank within that second, and the change


class Recorder:
    def __init__(
        self,
        state: State,
        settings: Settings,
        schedulers: Collection[str],
        tracks: Iterable[Track] = (),
        seen_until: int | None = None,
    ) -> None:
        """`tracks` and `seen_until` are what an earlier recorder stored."""
        self._deletions = DelayedDeletions(state)
        self._state = self._deletions.state
        self._scope, self._schedulers = settings.scope, schedulers
        self._model_labels = settings.accelerators.model_labels
        self._watched = {_group_kind(*each) for each in settings.workload_kinds}
        self._tracks = {track.gang.id: track for track in tracks}
        self._seen_until, self._is_new = seen_until, True
        self._rows = Rows()

        self._open: dict[str, Track] = {}  # by key
        self._track_of: dict[str, Track] = {}  # by pod UID
        self._owned: defaultdict[str, set[str]] = defaultdict(set)  # ids, by owner UID
        self._due: defaultdict[int, set[str]] = defaultdict(set)  # ids, by time
        # Since when all pods of an ended gang are gone, by its id. The oldest is first.
        self._gone: OrderedDict[str, int] = OrderedDict()
        self._changed = set(self._tracks)
        self._unsaved: dict[str, bool] = {}  # by id: whether more than its track has changed

        # By UID: the latest record of each pod that is not gone, or went since the last tick.
        self._pods: dict[str, Pod] = {}
        self._unsorted: dict[str, int | None] = {}  # since when
        self._stopped: set[str] = set()  # pods that were told to stop before they finished
        self._evictions: dict[str, tuple[int, Eviction]] = {}
        self._decisions: list[Decision] = []

        for track in self._tracks.values():
            self._index(track)
        for pod in state.pods.values():
            self.apply(Kind.PODS, None, pod)

    @property
    def backlog(self) -> int:
        """Return about how many rows `take` would give."""
        return len(self._rows) + len(self._unsaved)

    def apply(self, kind: Kind, old: Record | None, new: Record | None) -> None:
        """Follow a change that the state already shows. None means absent."""
        self._deletions.apply(kind, old, new)
        record = new or old
        if isinstance(record, Workload) and record.uid in self._owned:
            self._changed |= self._owned[record.uid]
        if not (
            isinstance(record, Pod)
            and record.scheduler in self._schedulers
            and self._scope.has_namespace(record.namespace)
        ):
            return
        before, self._pods[record.uid] = self._pods.get(record.uid), record
        was_running = before is not None and not before.finished
        if record.terminating and (was_running or not record.finished):
            self._stopped.add(record.uid)
        if track := self._track_of.get(record.uid):
            self._changed.add(track.gang.id)
        else:
            self._unsorted.setdefault(record.uid, None)

    def decided(self, decision: Decision) -> None:
        if decision.action in _WAITS:
            self._decisions.append(decision)

    def evicting(self, evictions: Iterable[Eviction], now: float) -> None:
        self._evictions |= {each.pod.uid: (int(now), each) for each in evictions}

    def tick(self, time: float) -> Iterator[None]:
        """Record what has changed. Run it at least every second while the state is current.

        It yields within a long piece of work. Changes may be applied there, but no rows taken.
        """
        now, last = int(time), self._seen_until
        # The time from which changes were missed, if any were.
        blind = None
        if self._is_new or last is None or now - last > GAP_SECONDS:
            blind = min(last or now, now)
            if blind < now:
                self._rows.gaps.append(Gap(start=blind, end=now))
        self._is_new, self._seen_until = False, now

        deleted = self._deletions.take()
        new_pods = sorted(self._unsorted, key=lambda uid: (self._pods[uid].created, uid))
        yield from _in_steps(new_pods, partial(self._sort_pod, now=now, blind=blind))
        for due in [due for due in self._due if due <= now]:
            self._changed |= self._due.pop(due)
        for decision in self._decisions:
            if track := self._open.get(decision.gang):
                timeline = Timeline(track, self._rows)
                timeline.waited(now, _WAITS[decision.action], "", decision.message)
                self._changed.add(track.gang.id)
        changed = sorted(self._changed)
        self._changed.clear()
        self._decisions.clear()
        yield from _in_steps(changed, partial(self._follow, now=now, blind=blind))
        for record in self._deletions.complete(deleted):
            if isinstance(record, PodGroup) and (track := self._open.get(group_key(record))):
                self._changed.add(track.gang.id)
        self._forget_gone_gangs(now)
        self._evictions = {
            uid: each for uid, each in self._evictions.items() if now < each[0] + EVICTION_SECONDS
        }

    def take(self) -> Rows:
        """Return the rows that the ticks since the last call have made."""
        rows, self._rows = self._rows, Rows()
        rows.seen_until = self._seen_until or 0
        for gang_id, is_whole in self._unsaved.items():
            track = self._tracks[gang_id]
            if is_whole:
                rows.gangs[gang_id] = _saved(track)
            else:
                rows.tracks[gang_id] = msgspec.json.encode(track)
            if not (track.is_open or track.ended):
                rows.tracks[gang_id] = None
                del self._tracks[gang_id]
        self._unsaved.clear()
        return rows

    def _index(self, track: Track) -> None:
        for uid in (*track.pending, *track.members, *track.ended):
            self._track_of[uid] = track
        if track.is_open:
            latest = self._open.get(track.gang.key)
            if not latest or latest.gang.submitted <= track.gang.submitted:
                self._open[track.gang.key] = track
            for uid in track.owners:
                self._owned[uid].add(track.gang.id)

    def _sort_pod(self, uid: str, now: int, blind: int | None) -> None:
        """Give a new pod a track. It keeps that, since deleting its owner changes its key."""
        pod, since = self._pods[uid], self._unsorted[uid] or now
        if self._lacks_owner(pod) and now < min(since, pod.created) + OWNER_SECONDS:
            self._unsorted[uid] = since
            return
        del self._unsorted[uid]
        key = gang_key(self._state, pod)
        owner = terms.replacing_owner(self._state, key, pod)
        track = self._open.get(key)
        if track is None or not self._continues(track, owner):
            track = self._open[key] = self._new_track(key, pod, now)
            if blind is not None and pod.node and pod.bound_at < now - 1:
                message = "it started while nothing was recorded"
                Timeline(track, self._rows).missed(track.as_of, message)
        if owner and owner.uid not in track.owners:
            track.owners.append(owner.uid)
            self._owned[owner.uid].add(track.gang.id)
        track.pending.add(uid)
        self._track_of[uid] = track
        self._changed.add(track.gang.id)

    def _lacks_owner(self, pod: Pod) -> bool:
        known = owners_of(self._state, pod)
        above = known[-1].owner if known else pod.owner
        return above is not None and _group_kind(above.api_version, above.kind) in self._watched

    def _continues(self, track: Track, owner: Workload | None) -> bool:
        """Return whether a new pod is the track's, and not a later gang's of the same name."""
        if track.owners:
            return bool(owner and owner.uid in track.owners) or bool(self._living_owners(track))
        group = find_group(self._state, track.gang.key)
        is_single = track.gang.key.startswith(f"{SINGLE_POD}/")
        return not is_single and not (group and track.group not in ("", _identity(group)))

    def _living_owners(self, track: Track) -> list[Workload]:
        owners = filter(None, map(self._state.workloads.get, track.owners))
        return [owner for owner in owners if not (owner.finished or owner.terminating)]

    def _new_track(self, key: str, pod: Pod, now: int) -> Track:
        # A controller creates a PodGroup first, and may wait for its admission to create pods.
        group = find_group(self._state, key)
        created = min(group.created, pod.created) if group and group.owner else pod.created
        submitted = min(int(created), now)
        gang = PastGang(
            id=hashlib.blake2b(f"{pod.uid} {now}".encode(), digest_size=8).hexdigest(),
            key=key,
            namespace=pod.namespace,
            name=terms.storable(key.split("/", 2)[2]),
            user="",
            queue="",
            state=Stage.WAITING,
            submitted=submitted,
        )
        track = self._tracks[gang.id] = Track(gang=gang, as_of=submitted)
        return track

    def _follow(self, gang_id: str, now: int, blind: int | None) -> None:
        if track := self._tracks.get(gang_id):
            self._unsaved[gang_id] = track.is_open or self._unsaved.get(gang_id, False)
            if track.is_open:
                self._update(track, now, blind)
            self._forget_gone_pods(track, now)

    def _update(self, track: Track, now: int, blind: int | None) -> None:
        timeline = Timeline(track, self._rows)
        self._read_terms(track)
        had_pending, steps = bool(track.pending), list[_Step]()
        for uid in sorted((*track.pending, *track.members)):
            steps += self._steps(track, timeline, uid, now, blind)
        for _, _, step in sorted(steps, key=lambda each: each[:2]):
            step()
        timeline.flush()
        timeline.settle(now)
        if track.changed_at is not None:
            self._due[track.changed_at + SETTLE_SECONDS].add(track.gang.id)
        self._read_verdict(track)
        if track.members:
            return
        if track.pending:
            # Whatever ended its last run, it is cancelled if it goes while it waits again.
            track.outcome, track.idle_since = Stage.CANCELLED, None
            pods = (self._pods[uid] for uid in sorted(track.pending))
            if pod := next((pod for pod in pods if pod.waiting_message), None):
                timeline.waited(now, EventType.WAITED, pod.waiting_reason, pod.waiting_message)
            return
        if track.idle_since is None:
            track.idle_since = now if blind is None else blind
            if had_pending and blind is not None:
                timeline.missed(blind, "its pods went while nothing was recorded")
                track.outcome = Stage.UNKNOWN
        self._end_if_over(track, timeline, track.idle_since, now)

    def _read_terms(self, track: Track) -> None:
        """Read the terms until the gang starts, unless an object that stated them has gone."""
        pods = list(filter(None, map(self._pods.get, sorted(track.pending))))
        if not pods or track.gang.started is not None:
            return
        group = find_group(self._state, track.gang.key)
        if track.names and (self._lacks_owner(pods[0]) or (track.group and not group)):
            return
        gang = terms.read_as_submitted(self._state, track.gang.key, pods)
        track.gang = terms.with_terms(track.gang, gang)
        track.names = terms.names_of(gang, track.gang)
        if group:
            track.group, track.group_has_owner = _identity(group), group.owner is not None

    def _steps(
        self, track: Track, timeline: Timeline, uid: str, now: int, blind: int | None
    ) -> list[_Step]:
        """Return the changes that bring the track up to date with one pod."""
        pod, steps = self._pods.get(uid), list[_Step]()
        is_gone = not self._exists(uid)
        if (member := track.members.get(uid)) is None:
            if pod is None or not pod.node:
                if pod is None or is_gone or pod.finished:
                    track.pending.remove(uid)
                    track.ended[uid] = 0
                return []
            track.pending.remove(uid)
            member = self._member(pod, now)
            steps.append((member.start, 3, partial(timeline.pod_bound, uid, member)))

        def add(time: float, rank: int, step: Callable[[int], None]) -> None:
            at = min(max(int(time), member.start), now)
            # Within a second, pods leave before others come, unless they have only just come too.
            steps.append((at, rank + 4 * (at - member.start < SETTLE_SECONDS), partial(step, at)))

        seen = now if blind is None else blind
        end = (pod.finished_at or seen) if pod and pod.finished else seen
        if member.stopping:
            pass
        elif pod and (uid in self._stopped or (pod.finished and disruption_of(pod))):
            eviction = self._evictions[uid][1] if uid in self._evictions else None
            at = end if pod.finished or is_gone else now
            add(at, 1, lambda at: timeline.pod_stopping(at, pod, eviction))
        elif pod and pod.finished:
            add(end, 0, lambda at: timeline.pod_finished(at, pod))
        elif pod and is_gone and blind is None:
            add(end, 1, lambda at: timeline.pod_stopping(at, pod, None))
        elif is_gone:
            add(end, 1, timeline.pod_vanished)
        if is_gone or (pod and pod.finished):
            track.ended[uid] = 0
            add(end, 2, lambda at: timeline.room_freed(at, uid))
        return steps

    def _member(self, pod: Pod, now: int) -> Member:
        gpus, model = terms.accelerators(pod, self._state.nodes.get(pod.node), self._model_labels)
        return Member(
            node=pod.node,
            start=min(int(max(pod.bound_at, pod.created)), now),
            model=model,
            gpus=gpus,
            cpus=pod.shape.requests.get(CPU, 0) / 1000,
        )

    def _exists(self, uid: str) -> bool:
        pod = self._pods.get(uid)
        current = pod and self._state.pods.get(pod.key)
        return bool(current and current.uid == uid)

    def _read_verdict(self, track: Track) -> None:
        owners = list(filter(None, map(self._state.workloads.get, track.owners)))
        if owners and all(owner.finished for owner in owners):
            failure = next((owner.failure for owner in owners if owner.failure), "")
            track.verdict = (Stage.FAILED if failure else Stage.SUCCEEDED, failure)
        elif owners:
            track.verdict = None

    def _end_if_over(self, track: Track, timeline: Timeline, idle_since: int, now: int) -> None:
        """End a gang that has no pods, unless an owner may still give it some."""
        if (due := idle_since + self._seconds_to_await_pods(track)) > now:
            if due < math.inf:
                self._due[int(due)].add(track.gang.id)
            return
        timeline.end(idle_since, *(track.verdict or (track.outcome, "")))
        if self._open.get(track.gang.key) is track:
            del self._open[track.gang.key]
        for uid in track.owners:
            self._owned[uid].discard(track.gang.id)
            if not self._owned[uid]:
                del self._owned[uid]

    def _seconds_to_await_pods(self, track: Track) -> float:
        owners = self._living_owners(track)
        if any(owner.suspended for owner in owners):
            return math.inf
        if not owners:
            # An owner of a kind that is not watched, such as a Volcano Job, shows by its PodGroup.
            if track.owners or not track.group_has_owner:
                return 0
            group = find_group(self._state, track.gang.key)
            if not group or _identity(group) != track.group:
                return NEXT_STAGE_SECONDS
        return NEXT_STAGE_SECONDS if track.outcome is Stage.SUCCEEDED else REPLACEMENT_SECONDS

    def _forget_gone_pods(self, track: Track, now: int) -> None:
        gone = [uid for uid in track.ended if not self._exists(uid)]
        is_over = not track.is_open and len(gone) == len(track.ended)
        for uid in gone:
            self._pods.pop(uid, None)
            self._stopped.discard(uid)
            gone_since = track.ended[uid] = track.ended[uid] or now
            if now >= gone_since + REMEMBER_SECONDS:
                del track.ended[uid], self._track_of[uid]
            elif not is_over:
                self._due[gone_since + REMEMBER_SECONDS].add(track.gang.id)
        self._gone.pop(track.gang.id, None)
        if is_over and track.ended:
            self._gone[track.gang.id] = now

    def _forget_gone_gangs(self, now: int) -> None:
        while self._gone and (
            len(self._gone) > MOST_REMEMBERED
            or now >= next(iter(self._gone.values())) + REMEMBER_SECONDS
        ):
            track = self._tracks[self._gone.popitem(last=False)[0]]
            while track.ended:
                del self._track_of[track.ended.popitem()[0]]
            self._unsaved.setdefault(track.gang.id, False)


def _in_steps(keys: list[str], work: Callable[[str], None]) -> Iterator[None]:
    for number, key in enumerate(keys, 1):
        work(key)
        if number % ITEMS_PER_STEP == 0:
            yield


def _group_kind(api_version: str, kind: str) -> tuple[str, str]:
    return api_version.rpartition("/")[0], kind


def _identity(group: PodGroup) -> str:
    """Return its owner's UID if it has one, since a restart may replace the PodGroup."""
    return group.owner.uid if group.owner else group.uid


def _saved(track: Track) -> Saved:
    return Saved(
        gang=track.gang,
        as_of=track.as_of,
        gpus_held=track.gpus_held,
        names=tuple(track.names),
        open_spans=tuple(spans_of(track, ((member, 0) for member in track.members.values()))),
        track=msgspec.json.encode(track),
    )

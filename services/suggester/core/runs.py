"""One run of a trial: its workload, what became of the pods, and what that means."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from services.suggester.core.experiment import Experiment
from services.suggester.core.queries import read_query
from services.suggester.core.trials import Trial
from shared.gangs import roles
from shared.model.pod import Pod
from shared.model.workload import Workload

# Kinds are not ordered against each other, so news of the pods may come after the workload's end.
SETTLE_SECONDS = 3.0
# A spare trial does not queue for room: that would put it in the way of guaranteed work.
SPARE_PATIENCE = 30.0
# After so many reruns, pods that vanish without an eviction count against the trial.
MOST_DOUBTFUL_RERUNS = 10

_RUNNING = read_query("", 'status.conditions.#(type=="Running")#|#(status=="True")#')


class Stage(Enum):
    WAITING = auto()
    RUNNING = auto()
    INTERRUPTED = auto()  # through no fault of the trial's, so it is run again
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Verdict:
    stage: Stage
    message: str = ""
    recheck: float | None = None  # when the verdict may change though nothing else does


@dataclass
class Run:
    workload: Workload
    # It began before this suggester did, which may have missed an eviction.
    inherited: bool = False
    # By UID, as last seen. Those that have gone stay, since their logs may have been read.
    pods: dict[str, Pod] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)
    eviction: str = ""
    crashed: Pod | None = None  # the last pod that failed by itself
    lost_pod: bool = False
    ended_at: float | None = None

    def see(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        self.pods[pod.uid] = pod
        if before and before.finished:
            return
        # A kubelet evicts the pod that uses too much, and would do so each time.
        if pod.disruption and pod.disruption != "TerminationByKubelet":
            self.eviction = self.eviction or f"Pod {pod.name} was evicted ({pod.disruption})"
        elif pod.terminating:
            self.lost_pod = True
        elif pod.phase == "Failed" or (pod.health and pod.health.restarts):
            self.crashed = pod

    def see_gone(self, pod: Pod) -> None:
        self.gone.add(pod.uid)
        self.lost_pod |= not pod.finished

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if not pod.finished and pod.uid not in self.gone]

    @property
    def placed(self) -> bool:
        return bool(self.pods) and all(pod.node for pod in self.live)

    def reporters(self, experiment: Experiment) -> list[Pod]:
        """The primary pods whose metrics count, ending with the one that has the last word."""
        wanted = experiment.trial.primary_pod_labels.items()
        pods = [pod for pod in self.pods.values() if wanted <= pod.labels.items()]
        # A pod that failed, or was removed and replaced, did not finish the work.
        pods = [pod for pod in pods if pod.phase != "Failed"]
        pods = [pod for pod in pods if pod.finished or pod.uid not in self.gone] or pods
        return sorted(pods, key=lambda pod: (-roles.index(pod), pod.created, pod.name))


def judge(experiment: Experiment, trial: Trial, run: Run, now: float) -> Verdict:
    if run.eviction:
        return Verdict(Stage.INTERRUPTED, run.eviction)
    failure = experiment.failure.match(run.workload.status)
    if failure is None and experiment.success.match(run.workload.status) is None:
        return _judge_unfinished(trial, run, now)

    run.ended_at = now if run.ended_at is None else run.ended_at
    if failure is None:
        reporters = run.reporters(experiment)
        settled = bool(reporters) and all(pod.finished for pod in reporters)
    else:
        settled = bool(run.pods) and not run.live
    if not settled and now < run.ended_at + SETTLE_SECONDS:
        return Verdict(Stage.RUNNING, recheck=run.ended_at + SETTLE_SECONDS)

    if _may_have_been_evicted(run, failure) and trial.reruns < MOST_DOUBTFUL_RERUNS:
        return Verdict(Stage.INTERRUPTED, "Its pods were removed before their end was seen")
    if failure is None:
        return Verdict(Stage.SUCCEEDED)
    return Verdict(Stage.FAILED, _cause(run, failure))


def _judge_unfinished(trial: Trial, run: Run, now: float) -> Verdict:
    started = any(pod.phase != "Pending" for pod in run.pods.values())
    stage = Stage.RUNNING if started or _RUNNING.match(run.workload.status) else Stage.WAITING
    if trial.spare and (unbound := [pod.created for pod in run.live if not pod.node]):
        if now >= (deadline := min(unbound) + SPARE_PATIENCE):
            return Verdict(Stage.INTERRUPTED, "The spare room is no longer there")
        return Verdict(stage, recheck=deadline)
    return Verdict(stage)


def _may_have_been_evicted(run: Run, failure: dict[str, Any] | None) -> bool:
    unseen = run.inherited and not run.pods
    if failure is None:
        return unseen  # The logs went with the pods.
    if run.crashed or failure.get("reason") == "DeadlineExceeded":
        return False
    return unseen or run.lost_pod


def _cause(run: Run, failure: dict[str, Any]) -> str:
    stated = [str(failure[key])[:500] for key in ("reason", "message") if failure.get(key)]
    cause = ": ".join([f"{run.workload.kind} {run.workload.name} failed", *stated])
    if (pod := run.crashed) and (health := pod.health):
        codes = [
            f"exit code {code}" for code in (*health.init_exit_codes, *health.exit_codes) if code
        ]
        reasons = [each for each in (*health.init_reasons, *health.reasons) if each != "Completed"]
        cause += f"; pod {pod.name}: {', '.join([*reasons, *codes]) or 'restarted'}"
    return cause

"""Takes each Trial of one Experiment a step further: its workload, its logs and its status."""

import asyncio
import time
from dataclasses import dataclass, field
from http import HTTPStatus

import structlog

from services.suggester import measures
from services.suggester.core.experiment import Experiment
from services.suggester.core.metrics import Series, merged
from services.suggester.core.runs import MOST_DOUBTFUL_RERUNS, Run, Stage, judge
from services.suggester.core.template import Manifest
from services.suggester.core.trials import (
    REQUEUED,
    RERUNS,
    WORKLOAD_REFUSED,
    Outcome,
    Trial,
    TrialState,
    measured,
    owned_by,
)
from services.suggester.core.workloads import complete
from services.suggester.logs import PodLog
from services.suggester.study import Study
from shared.kube import KubeError
from shared.model import names
from shared.model.hold import stored_hold
from shared.model.pod import Pod
from shared.resources.tuning import TrialStatus
from shared.telemetry import span, traceparent

_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
_STOPPED = (TrialState.KILLED, TrialState.EARLY_STOPPED)

log = structlog.get_logger()


@dataclass
class _Watch:
    """What is kept in memory while a trial lasts."""

    trace: str = ""
    logs: dict[str, PodLog] = field(default_factory=dict)  # by the pod's UID
    tasks: list[asyncio.Task[None]] = field(default_factory=list)

    def drop_logs(self) -> None:
        self.logs.clear()
        while self.tasks:
            self.tasks.pop().cancel()


class TrialKeeper:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._watches: dict[str, _Watch] = {}  # by the Trial's UID

    def workload(
        self, experiment: Experiment, name: str, values: dict[str, str], spare: bool
    ) -> Manifest:
        schedulers = self._study.ctx.scheduler_names
        scheduler = "muster" if "muster" in schedulers else min(schedulers)
        rendered = experiment.template.render(name, self._study.document.namespace, values)
        return complete(rendered, experiment.name, scheduler, spare)

    def forget_all_but(self, trials: list[Trial]) -> None:
        for uid in self._watches.keys() - {trial.document.uid for trial in trials}:
            self._watches.pop(uid).drop_logs()

    async def tend_all(self, experiment: Experiment, active: list[Trial]) -> None:
        threshold = self._study.progress(experiment).threshold if experiment.stopping else None
        await self._study.each(self._tend(experiment, trial, threshold) for trial in active)

    async def tidy_all(self) -> None:
        """Removes what the trials that are not active still hold."""
        trials = list(self._study.trials.values())
        self.forget_all_but([trial for trial in trials if not trial.end])
        untidy = [trial for trial in trials if not trial.active and self._is_untidy(trial)]
        await self._study.each(map(self._tidy, untidy))

    def _is_untidy(self, trial: Trial) -> bool:
        unmarked = trial.requeued and trial.waiting_status(time.time()) != trial.status
        return bool(self._leftover(trial) or unmarked or names.HOLD in trial.document.annotations)

    async def _tidy(self, trial: Trial) -> None:
        if watch := self._watches.get(trial.document.uid):
            watch.drop_logs()
        if run := self._leftover(trial):
            await self._study.store.delete(run.workload)
        if names.HOLD in trial.document.annotations:
            await self._study.store.annotate(trial.document, {names.HOLD: None})
        elif trial.requeued:
            await self._write(trial, trial.waiting_status(time.time()))

    async def withdraw(self, trial: Trial) -> None:
        """Removes a trial that the counts no longer allow. Its point stays in the ledger."""
        if run := self._study.run_of(trial):
            await self._study.store.delete(run.workload)
        await self._study.store.delete(trial.document)

    async def end(self, trial: Trial, outcome: Outcome) -> None:
        document, state = trial.document, outcome.state
        trace = self._watch(trial).trace
        with span("end trial", trace, trial=document.key, state=state, reason=outcome.message):
            await self._write(trial, trial.final_status(outcome, time.time()))
            log.info("trial ended", trial=document.key, state=state.value, reason=outcome.message)
        measures.TRIALS_ENDED.labels(state).inc()
        failed = state in (TrialState.FAILED, TrialState.METRICS_UNAVAILABLE)
        self._study.ctx.events.record(document.ref, state, outcome.message, warning=failed)

    async def _tend(self, experiment: Experiment, trial: Trial, threshold: float | None) -> None:
        now, run = time.time(), self._study.run_of(trial)
        if run is None:
            return await self._start(experiment, trial)
        if run.workload.terminating:
            return None
        verdict = judge(experiment, trial, run, now)
        self._study.alarm.ring_at(verdict.recheck)
        if verdict.stage is Stage.INTERRUPTED:
            return await self._requeue(trial, verdict.message)
        logs = self._follow(experiment, trial, run, verdict.stage)
        if verdict.stage is Stage.FAILED:
            outcome = _failure(verdict.message, logs.get(run.crashed.uid) if run.crashed else None)
        elif verdict.stage is Stage.SUCCEEDED:
            pods = run.reporters(experiment)
            lost = [pod.name for pod in pods if pod.uid in logs and logs[pod.uid].lost]
            if lost and trial.reruns < MOST_DOUBTFUL_RERUNS:
                return await self._requeue(trial, f"Pod {lost[0]} went before its log was read")
            outcome = _success(experiment, pods, logs)
        else:
            outcome = _early_stop(experiment, run, logs, threshold)
        if outcome:
            return await self.end(trial, outcome)
        hold = stored_hold(trial.document)
        if hold and run.placed and len(run.pods) >= sum(slot.count for slot in hold.slots):
            return await self._study.store.annotate(trial.document, {names.HOLD: None})
        status = trial.waiting_status if verdict.stage is Stage.WAITING else trial.running_status
        return await self._write(trial, status(now))

    async def _start(self, experiment: Experiment, trial: Trial) -> None:
        document, room = trial.document, "spare" if trial.spare else "regular"
        # Never the Trial's own runSpec, with which anyone who may edit it could make any object.
        workload = self.workload(experiment, trial.name, trial.values, trial.spare)
        workload["metadata"]["ownerReferences"] = owned_by(document)
        watch = self._watch(trial)
        watch.drop_logs()
        reason = f"{'again ' if trial.reruns else ''}on {room} room"
        with span("start trial", watch.trace, trial=document.key, reason=reason):
            watch.trace = watch.trace or traceparent()
            if refusal := await self._create(workload):
                message = f"The {workload['kind']} was refused: {refusal}"
                return await self.end(trial, Outcome(TrialState.FAILED, message, WORKLOAD_REFUSED))
            log.info("trial started", trial=document.key, room=room)
        measures.TRIALS_STARTED.labels(room).inc()
        return await self._write(trial, trial.waiting_status(time.time()))

    async def _create(self, workload: Manifest) -> str:
        """Returns why it can never be created, if so."""
        try:
            resource = await self._study.ctx.kube.resource(workload["apiVersion"], workload["kind"])
            if not resource.namespaced:
                return "its kind belongs to no namespace"
            await self._study.store.create(workload)
        except KubeError as error:
            if error.status not in _REFUSALS:
                raise
            return str(error)
        return ""

    async def _requeue(self, trial: Trial, reason: str) -> None:
        document = trial.document
        marks = {
            REQUEUED: reason,
            RERUNS: str(trial.reruns + 1),
            names.SPARE: None,
            names.HOLD: None,
        }
        with span("requeue trial", self._watch(trial).trace, trial=document.key, reason=reason):
            await self._study.store.annotate(document, marks)
            log.info("trial requeued", trial=document.key, reason=reason)
        measures.TRIALS_REQUEUED.inc()
        self._study.ctx.events.record(
            document.ref, "Requeued", f"{reason}; the trial will run again"
        )

    def _follow(
        self, experiment: Experiment, trial: Trial, run: Run, stage: Stage
    ) -> dict[str, PodLog]:
        watch = self._watch(trial)
        wanted = {pod.uid for pod in run.reporters(experiment) if pod.node}
        if run.crashed and stage is Stage.FAILED:
            wanted = {run.crashed.uid}
        for uid, pod in run.pods.items():
            ending = pod.finished or uid in run.gone or stage in (Stage.SUCCEEDED, Stage.FAILED)
            if uid in wanted and uid not in watch.logs and (ending or pod.phase != "Pending"):
                watch.logs[uid] = PodLog(
                    self._study.ctx.kube, experiment, pod, self._study.alarm.ring
                )
                watch.tasks.append(self._study.ctx.spawn(watch.logs[uid].run()))
            if uid in watch.logs:
                watch.logs[uid].update(pod, ending)
        return watch.logs

    def _leftover(self, trial: Trial) -> Run | None:
        run = self._study.run_of(trial)
        retained = trial.end and trial.spec.retain_run and trial.state not in _STOPPED
        return None if retained or not run or run.workload.terminating else run

    def _watch(self, trial: Trial) -> _Watch:
        return self._watches.setdefault(trial.document.uid, _Watch())

    async def _write(self, trial: Trial, status: TrialStatus) -> None:
        if status != trial.status:
            await self._study.store.write_status(trial.document, status)


def _series(experiment: Experiment, logs: list[PodLog]) -> dict[str, Series]:
    return {name: merged(each.series(name) for each in logs) for name in experiment.metric_names}


def _failure(cause: str, pod_log: PodLog | None) -> Outcome | None:
    if pod_log and not (pod_log.done or pod_log.error):
        return None
    if pod_log and pod_log.last_line:
        cause += f"; its last line is: {pod_log.last_line}"
    return Outcome(TrialState.FAILED, cause)


def _success(experiment: Experiment, pods: list[Pod], logs: dict[str, PodLog]) -> Outcome | None:
    read = {pod.name: logs[pod.uid] for pod in pods if pod.uid in logs}
    if not read:
        labels = experiment.trial.primary_pod_labels
        message = "No pod of the workload ran" + (f" with the labels {labels}" if labels else "")
        return Outcome(TrialState.METRICS_UNAVAILABLE, message)
    if not all(each.done for each in read.values()):
        return None
    for name, each in read.items():
        if each.error:
            message = f"The log of pod {name} could not be read to its end: {each.error}"
            return Outcome(TrialState.METRICS_UNAVAILABLE, message)
    return measured(experiment, _series(experiment, list(read.values())))


def _early_stop(
    experiment: Experiment, run: Run, logs: dict[str, PodLog], threshold: float | None
) -> Outcome | None:
    pods = run.reporters(experiment)
    if not experiment.stopping or threshold is None or run.ended_at is not None:
        return None
    read = [logs[pod.uid] for pod in pods if pod.uid in logs and logs[pod.uid].caught_up]
    if all(pod.finished for pod in pods):  # There is nothing left to save.
        return None
    series = _series(experiment, read)
    objection = experiment.stopping.objection(series[experiment.metric], threshold)
    return measured(experiment, series, objection) if objection else None

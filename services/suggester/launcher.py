"""Starts as many trials as an Experiment's counts allow: first those that wait, then new ones."""

from services.suggester.admission import Admitted
from services.suggester.core.experiment import Experiment
from services.suggester.core.ledger import Entry, new_entry
from services.suggester.core.progress import Progress
from services.suggester.core.trials import REQUEUED, trial_manifest
from services.suggester.points import PointSupply
from services.suggester.spare import SpareRoom
from services.suggester.study import NotYet, Study
from services.suggester.trials import TrialKeeper
from shared.model import names
from shared.model.hold import Hold


class Launcher:
    def __init__(self, study: Study, keeper: TrialKeeper, supply: PointSupply, spare: SpareRoom):
        self._study = study
        self._keeper = keeper
        self._supply = supply
        self._spare = spare

    async def fill(self, admitted: Admitted) -> None:
        study, experiment = self._study, admitted.experiment
        progress = study.progress(experiment)
        openings = progress.openings(admitted.spare_limit)
        await study.each(map(self._keeper.withdraw, openings.surplus))
        entries = []
        if openings.regular:
            if entries := self._next(experiment, progress, openings.regular):
                await self._start(experiment, entries, None)
        elif openings.spare and self._has_its_room(progress) and self._spare.is_due():
            for entry in (entries := self._next(experiment, progress, 1)):
                await self._start_spare(experiment, entry)
        if entries and not study.faults:
            study.alarm.ring()  # There may be more to start.

    def _has_its_room(self, progress: Progress) -> bool:
        """Room is not spare while one of the guaranteed trials is still on its way to it."""
        runs = (self._study.run_of(trial) for trial in progress.active if not trial.spare)
        return all(run and run.placed for run in runs)

    def _next(self, experiment: Experiment, progress: Progress, wanted: int) -> list[Entry]:
        if progress.queued:
            return progress.queued[:wanted]
        study, stopping, threshold = self._study, experiment.stopping, progress.threshold
        rule = stopping.rule(threshold) if stopping and threshold is not None else None
        count = study.ledger.count(study.trials)
        points = enumerate(self._supply.take(progress, count, wanted), count)
        return [new_entry(study.document, number, point, rule) for number, point in points]

    async def _start_spare(self, experiment: Experiment, entry: Entry) -> None:
        """A new point enters the ledger only once it has room."""
        workload = self._keeper.workload(experiment, entry.name, entry.values, spare=True)
        if hold := await self._spare.ask(workload, entry.trial.reruns if entry.trial else 0):
            await self._study.each([self._start(experiment, [entry], hold)])
            if not ((trial := self._study.trials.get(entry.name)) and trial.spare):
                await self._spare.give_back(hold)

    async def _start(self, experiment: Experiment, entries: list[Entry], hold: Hold | None) -> None:
        study = self._study
        count = study.ledger.count(study.trials)
        if new := [entry for entry in entries if entry.number >= count]:
            if study.ledger.spec.requests != (requests := count + len(new)):
                await study.store.write_spec(study.ledger.document, {"requests": requests})
            ledger = study.ledger
            await study.store.write_status(ledger.document, ledger.appended(new, study.trials))
        await self._keeper.tidy_all()  # A stopped trial's workload goes before the next one comes.
        await study.each(self._admit(experiment, entry, hold) for entry in entries)
        trials = (study.trials.get(entry.name) for entry in entries)
        await self._keeper.tend_all(experiment, [each for each in trials if each and each.active])

    async def _admit(self, experiment: Experiment, entry: Entry, hold: Hold | None) -> None:
        study = self._study
        marks: dict[str, str | None] = {REQUEUED: None}
        if hold:
            marks |= {names.SPARE: "true", names.HOLD: hold.annotation()}
        if (trial := study.trials.get(entry.name)) is None:
            workload = self._keeper.workload(experiment, entry.name, entry.values, bool(hold))
            owner, assignment = study.document, entry.assignment
            manifest = trial_manifest(owner, experiment, assignment, entry.number, workload, marks)
            await study.store.create(manifest)
        elif study.run_of(trial) or trial.document.terminating:
            raise NotYet
        else:
            await study.store.annotate(trial.document, marks)

"""The Suggestion: how many points an Experiment has asked for, and the answers.

A point is written here before its Trial is made, and the Trial takes its name from the entry. So
whatever step is cut short, taking it again neither loses a trial nor doubles one.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from services.suggester.core import conditions
from services.suggester.core.experiment import COUNT_FIELDS, Experiment
from services.suggester.core.fields import pairs_of, read_or_default, values_of
from services.suggester.core.template import Manifest
from services.suggester.core.trials import Trial, owned_by
from services.suggester.core.workloads import EXPERIMENT_LABEL
from shared.messages.suggest import Point
from shared.model.record import Document
from shared.resources.tuning import (
    API_VERSION,
    Accepted,
    Assignment,
    StoppingRule,
    SuggestionSpec,
    SuggestionStatus,
)

ACCEPTED_VERSION = 1
# Beyond this, the oldest entries whose trials have ended are dropped. The Trials tell the same,
# and the API server takes long over a large custom resource.
LARGEST_LEDGER = 64 << 10


@dataclass(frozen=True)
class Entry:
    """A point of the search, and its Trial if it has one."""

    number: int
    assignment: Assignment
    trial: Trial | None = None

    @property
    def name(self) -> str:
        return self.assignment.name

    @property
    def values(self) -> dict[str, str]:
        return values_of(self.assignment.parameter_assignments)


class Ledger:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.spec = read_or_default(document.spec, SuggestionSpec)
        self.status = read_or_default(document.status, SuggestionStatus)

    @property
    def accepted(self) -> Accepted | None:
        accepted = self.spec.accepted
        return accepted if accepted and accepted.version == ACCEPTED_VERSION else None

    def count(self, trials: Mapping[str, Trial]) -> int:
        """How many points there have been. The Trials know, if the Suggestion was deleted."""
        highest = max((trial.number for trial in trials.values()), default=-1)
        return max(self.status.suggestion_count, len(self.status.suggestions), highest + 1)

    def entries(self, trials: Mapping[str, Trial]) -> list[Entry]:
        """The whole search, in order."""
        listed = {each.name: each for each in self.status.suggestions}
        older = [trial for trial in trials.values() if trial.name not in listed]
        older.sort(key=lambda trial: (trial.number, trial.document.created, trial.name))
        first = self.count(trials) - len(listed)
        return [Entry(trial.number, _assignment_of(trial), trial) for trial in older] + [
            Entry(number, assignment, trials.get(name))
            for number, (name, assignment) in enumerate(listed.items(), first)
        ]

    def appended(self, new: Sequence[Entry], trials: Mapping[str, Trial]) -> SuggestionStatus:
        suggestions = (*self.status.suggestions, *(entry.assignment for entry in new))
        excess, dropped = len(msgspec.json.encode(suggestions)) - LARGEST_LEDGER, 0
        while excess > 0 and (trial := trials.get(suggestions[dropped].name)) and trial.end:
            excess -= len(msgspec.json.encode(suggestions[dropped]))
            dropped += 1
        count = new[-1].number + 1
        return replace(self.status, suggestions=suggestions[dropped:], suggestion_count=count)

    def running_status(self, now: float) -> SuggestionStatus:
        marks = conditions.without(self.status.conditions, ("Succeeded", "Failed"))
        marks = conditions.created(marks, "Suggestion", now)
        for kind, reason, message in (
            ("DeploymentReady", "DeploymentReady", "The algorithm runs in Muster's suggester"),
            ("Running", "SuggestionRunning", "The suggestion is running"),
        ):
            marks = conditions.marked(marks, kind, reason, message, now)
        started = self.status.start_time or conditions.timestamp(now)
        return replace(self.status, conditions=marks, start_time=started)

    def final_status(self, failure: str, now: float) -> SuggestionStatus:
        """Once the Experiment has ended, perhaps by a `failure` of the algorithm."""
        if conditions.holding(self.status.conditions, ("Succeeded", "Failed")):
            return self.status
        if self.spec.resume_policy == "LongRunning" and not failure:
            return self.status
        kind, message = "Failed" if failure else "Succeeded", failure or "The experiment has ended"
        marks = conditions.ended(self.status.conditions, kind, f"Suggestion{kind}", message, now)
        return replace(self.status, conditions=marks)


def new_entry(owner: Document, number: int, point: Point, rule: StoppingRule | None) -> Entry:
    digest = hashlib.sha256(f"{owner.uid}/{number}".encode()).digest()
    assignment = Assignment(
        name=f"{owner.name}-{base64.b32encode(digest[:5]).decode().lower()}",
        parameter_assignments=pairs_of(point.values),
        early_stopping_rules=(rule,) if rule else (),
        labels=point.labels,
    )
    return Entry(number, assignment)


def suggestion_manifest(owner: Document, experiment: Experiment, accepted: Accepted) -> Manifest:
    spec = SuggestionSpec(
        algorithm=experiment.spec.algorithm,
        early_stopping=experiment.spec.early_stopping,
        resume_policy=experiment.spec.resume_policy,
        accepted=accepted,
    )
    metadata = {
        "name": owner.name,
        "namespace": owner.namespace,
        "labels": owner.labels | {EXPERIMENT_LABEL: owner.name},
        "ownerReferences": owned_by(owner),
    }
    return {"apiVersion": API_VERSION, "kind": "Suggestion", "metadata": metadata, "spec": spec}


def with_counts(accepted: Accepted, edited: Mapping[str, Any]) -> Accepted:
    """What was accepted, with the part of an edit that is allowed."""
    spec = {key: value for key, value in accepted.spec.items() if key not in COUNT_FIELDS}
    return replace(
        accepted, spec=spec | {key: edited[key] for key in COUNT_FIELDS if key in edited}
    )


def _assignment_of(trial: Trial) -> Assignment:
    spec = trial.spec
    return Assignment(
        name=trial.name, parameter_assignments=spec.parameter_assignments, labels=spec.labels
    )

"""Accepts an Experiment, or a change to its counts, and records that in its Suggestion."""

import time
from dataclasses import dataclass

from services.suggester.core.experiment import (
    COUNT_FIELDS,
    Experiment,
    read_experiment,
    read_spare_limit,
    template_source,
)
from services.suggester.core.fields import Invalid, quoted
from services.suggester.core.ledger import (
    ACCEPTED_VERSION,
    Ledger,
    suggestion_manifest,
    with_counts,
)
from services.suggester.core.progress import INVALID, MAX_TRIALS_REACHED
from services.suggester.core.status import end_of
from services.suggester.study import NotYet, Study
from shared.kube import Forbidden
from shared.model.record import Document, ObjectRef
from shared.resources.tuning import Accepted

# A file may have the Experiment before its ConfigMap.
_CONFIG_MAP_PATIENCE = 5.0


@dataclass(frozen=True)
class Admitted:
    experiment: Experiment
    spare_limit: int


class Admission:
    """No webhook refuses a bad edit, so one is ignored, with an Event, and the search goes on."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._refused_generation = 0
        self._admitted: Admitted | None = None
        self._judged: object = None

    def may_reopen(self) -> bool:
        """Whether an Experiment that has ended was edited in a way that may let it go on."""
        document, ledger = self._study.document, self._study.find_ledger()
        end = end_of(document)
        edited = document.status.get("observedGeneration") != document.generation
        if end and end.reason == INVALID:
            # A change of the annotations does not raise the generation.
            return edited or end.message.startswith("metadata.annotations")
        most = document.spec.get("maxTrialCount")
        raised = not isinstance(most, int) or most > len(self._study.trials)
        if not (edited and raised and ledger and end and end.reason == MAX_TRIALS_REACHED):
            return False
        if ledger.spec.resume_policy in ("LongRunning", "FromVolume"):
            return True
        if self._refused_generation != document.generation:
            self._refused_generation = document.generation
            self._ignore("spec.resumePolicy: only LongRunning and FromVolume go on after the end")
        return False

    async def admit(self) -> Admitted:
        """Raises `Invalid` if there is no version of the Experiment that can run."""
        document, ledger = self._study.document, self._study.find_ledger()
        version = (document.generation, document.annotations)
        if self._admitted and ledger and version == self._judged:
            return self._admitted
        if ledger and ledger.accepted:
            experiment = await self._take_edit(document, ledger, ledger.accepted)
        else:
            experiment = await self._take_new(document, ledger)
        try:
            limit = read_spare_limit(document.annotations, experiment.counts.parallel)
        except Invalid as error:
            self._ignore(str(error))
            limit = self._admitted.spare_limit if self._admitted else 0
        self._admitted, self._judged = Admitted(experiment, limit), version
        return self._admitted

    async def _take_new(self, document: Document, ledger: Ledger | None) -> Experiment:
        if document.problem:
            raise Invalid("spec", document.problem)
        text = await self._template_text(document)
        accepted = Accepted(version=ACCEPTED_VERSION, spec=document.spec, template=text)
        experiment = self._read(document, accepted)
        read_spare_limit(document.annotations, experiment.counts.parallel)
        if ledger:  # Katib began it.
            await self._study.store.write_spec(ledger.document, {"accepted": accepted})
            return experiment
        if other := self._study.books.ledgers.get(document.key):
            owner = other.document.owner
            if not owner or (owner.kind, owner.name) != ("Experiment", document.name):
                raise Invalid(
                    "metadata.name", "a Suggestion of this name belongs to something else"
                )
            await self._study.store.delete(
                other.document
            )  # An earlier namesake's, not yet collected.
        await self._study.store.create(suggestion_manifest(document, experiment, accepted))
        return experiment

    async def _take_edit(self, document: Document, ledger: Ledger, old: Accepted) -> Experiment:
        experiment, new = self._read(document, old), with_counts(old, document.spec)
        if new.spec != document.spec:
            keys = new.spec.keys() | document.spec.keys()
            key = min(key for key in keys if new.spec.get(key, ...) != document.spec.get(key, ...))
            self._ignore(f"spec.{key}: only {', '.join(COUNT_FIELDS)} can be edited")
        if new != old:
            try:
                experiment = self._read(document, new)
            except Invalid as error:
                self._ignore(str(error))
            else:
                counts = {key: new.spec.get(key) for key in COUNT_FIELDS}
                await self._study.store.write_spec(ledger.document, {"accepted": {"spec": counts}})
        return experiment

    def _read(self, document: Document, accepted: Accepted) -> Experiment:
        settings = self._study.ctx.settings.tuning
        return read_experiment(document.name, accepted.spec, accepted.template, settings)

    def _ignore(self, problem: str) -> None:
        self._study.warn("EditIgnored", problem)

    async def _template_text(self, document: Document) -> str:
        if (source := template_source(document.spec)) is None:
            return ""
        field = "spec.trialTemplate.configMap"
        namespace = source.config_map_namespace or document.namespace
        ref = ObjectRef(
            api_version="v1", kind="ConfigMap", name=source.config_map_name, namespace=namespace
        )
        try:
            found = await self._study.ctx.kube.find(ref)
        except Forbidden as error:
            raise Invalid(field, str(error)) from error
        if found is None:
            if time.time() < document.created + _CONFIG_MAP_PATIENCE:
                raise NotYet
            problem = f"{quoted(ref.name)} does not exist in the namespace {quoted(namespace)}"
            raise Invalid(f"{field}.configMapName", problem)
        if (text := found.get("data", {}).get(source.template_path)) is None:
            problem = f"the ConfigMap has no entry {quoted(source.template_path)}"
            raise Invalid(f"{field}.templatePath", problem)
        return str(text)

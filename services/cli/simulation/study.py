"""The runs that a command line asks for, and what becomes of their outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import click
import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from services.cli.simulation import report
from services.cli.simulation.figures import Outcome
from services.cli.simulation.replay import replay
from services.cli.simulation.scenario import Assumptions, Scenario, from_snapshot, from_trace
from services.cli.simulation.trace import read_trace
from services.cli.simulation.training import Costs
from shared.errors import MusterError
from shared.settings import Settings, load_settings
from shared.snapshot import read_snapshot

Policy = Literal["backfill", "first-come", "greedy"]


@dataclass(frozen=True, kw_only=True)
class Study:
    """The options of `muster simulate`."""

    trace: Path | None = None
    snapshot: Path | None = None
    nodes: int | None = None
    declared_factor: float | None = None
    declared_noise: float = 0.0
    policies: tuple[Policy, ...] = ()
    elastic: float = 0.0
    movable: bool = False
    restart_cost: float = Costs.restart
    efficiency: float = Costs.efficiency
    run_time: float | None = None
    seed: int = 0
    config: Path | None = None
    starts: Path | None = None
    draw: Path | None = None
    output: str = "text"

    @property
    def costs(self) -> Costs:
        return Costs(restart=self.restart_cost, efficiency=self.efficiency)


def carry_out(study: Study) -> None:
    outcomes = run(study)
    _print(study, outcomes)
    try:
        if study.starts:
            with study.starts.open("w", encoding="utf-8", newline="") as file:
                report.write_starts(file, outcomes[-1].jobs)
        if study.draw:
            from services.cli.simulation.drawing import draw  # Matplotlib is slow to import.

            draw(outcomes, study.draw)
    except OSError as error:
        raise MusterError(f"cannot write {error.filename}: {error.strerror}") from error


def run(study: Study) -> list[Outcome]:
    runs = list(_runs(study))
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        outcomes = []
        for label, settings, make_scenario in runs:
            scenario = make_scenario()
            task = progress.add_task(label, total=len(scenario.present) + len(scenario.arriving))
            advance = partial(progress.advance, task)
            outcomes.append(replay(label, scenario, settings, study.costs, advance))
        return outcomes


def _runs(study: Study) -> Iterator[tuple[str, Settings, Callable[[], Scenario]]]:
    settings = load_settings(study.config)
    scenarios: dict[str, Callable[[], Scenario]] = {}
    if study.snapshot:
        snapshot = read_snapshot(study.snapshot)
        settings = settings if study.config else snapshot.settings
        scenarios[""] = partial(from_snapshot, snapshot, study.run_time)
    if study.trace:
        trace = read_trace(study.trace)
        for variant, assumed in _variants(study):
            scenarios[variant] = partial(from_trace, trace, assumed, study.costs)
    for policy in dict.fromkeys(study.policies or (settings.sharing.policy,)):
        chosen = replace(settings, sharing=replace(settings.sharing, policy=policy))
        for variant, scenario in scenarios.items():
            yield f"{policy}{variant}", chosen, scenario


def _variants(study: Study) -> Iterator[tuple[str, Assumptions]]:
    for share in dict.fromkeys((0.0, study.elastic)):
        for movable in dict.fromkeys((False, study.movable)):
            assumed = Assumptions(
                nodes=study.nodes or 0,
                declared_factor=study.declared_factor,
                declared_noise=study.declared_noise,
                elastic_share=share,
                movable=movable,
                seed=study.seed,
            )
            yield f"{', elastic' if share else ''}{', movable' if movable else ''}", assumed


def _print(study: Study, outcomes: list[Outcome]) -> None:
    figures = [outcome.figures for outcome in outcomes]
    # A trace's jobs are too many to list, but for those that never start.
    listed = [job for job in outcomes[-1].jobs if study.snapshot or job.started is None]
    if study.output == "json":
        document = {"assumptions": _assumptions(study), "runs": figures, "jobs": listed}
        click.echo(msgspec.json.format(msgspec.json.encode(document)))
        return
    click.echo("\n".join([*_assumptions(study), ""]))
    title = "Waiting in the snapshot" if study.snapshot else "Never started"
    report.show(
        [
            report.waits_table(figures),
            report.cluster_table(figures),
            report.jobs_table(title, listed),
        ]
    )


def _assumptions(study: Study) -> list[str]:
    if study.snapshot:
        otherwise = "for ever" if study.run_time is None else f"for {study.run_time:g} s"
        lines = [f"Gangs run for the time that they declare, or else {otherwise}."]
    elif study.declared_factor:
        noise = f", with noise of sigma {study.declared_noise:g}" if study.declared_noise else ""
        lines = [f"Jobs declare {study.declared_factor:g} times their run time{noise}."]
    else:
        lines = ["Jobs declare no run time."]
    if study.elastic:
        lines.append(
            f"{study.elastic * 100:g}% of the jobs are elastic, from half to twice their pods; "
            f"doubling makes one {2 * study.efficiency:g} times as fast."
        )
    if study.movable:
        lines.append("Rigid single-node jobs are movable.")
    return [*lines, f"A resize, move or eviction costs a job {study.restart_cost:g} s."]

"""How well the suggester searches, and how soon a trial follows the last after a long history."""

import asyncio
import math
import random
import statistics
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import click
import msgspec
import optuna
import skopt
from rich.console import Console
from rich.table import Table
from scipy.stats import mannwhitneyu
from skopt.benchmarks import branin, hart6
from threadpoolctl import threadpool_limits

from services.sandbox.control_plane import ControlPlane
from services.sandbox.muster import Muster
from services.sandbox.servers import NatsServer
from services.sandbox.waiting import wait_for
from services.suggester.core.trials import NUMBER_LABEL
from shared.bus import Bus
from shared.messages.suggest import SUGGEST, SuggestRequest
from shared.resources import all_crds
from tests.bench.rig import report
from tests.support.experiments import algorithm, double, experiment, trial_job, trial_pods
from tests.support.objects import node, script

# Each function with its bounds and its least value.
FUNCTIONS = {
    "Branin": (branin, [(-5.0, 10.0), (0.0, 15.0)], 0.397887),
    "Hartmann 6": (hart6, [(0.0, 1.0)] * 6, -3.32237),
}
# Each Gaussian process takes long to fit, so its searches are short and use its quicker settings.
QUICK_GP = {"acq_func": "EI", "acq_optimizer": "sampling"}
CONTESTS = (
    ("tpe", "Branin", 80, {}),
    ("tpe", "Hartmann 6", 40, {}),
    ("cmaes", "Branin", 60, {}),
    ("cmaes", "Hartmann 6", 80, {}),
    ("bayesianoptimization", "Branin", 20, QUICK_GP),
)
# With fewer seeds nothing can be told apart, so a p-value below this is a true difference.
SIGNIFICANT = 0.01


def directly(name, function, trials, seed):
    """The least value that the library finds on its own, in one unbroken search."""
    measure, bounds, _ = FUNCTIONS[function]
    if name == "bayesianoptimization":
        return skopt.gp_minimize(measure, bounds, n_calls=trials, random_state=seed, **QUICK_GP).fun
    sampler = {
        "random": optuna.samplers.RandomSampler,
        "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed, multivariate=False),
        "cmaes": optuna.samplers.CmaEsSampler,
    }[name](seed=seed)
    study = optuna.create_study(sampler=sampler)
    study.optimize(
        lambda trial: measure([trial.suggest_float(f"x{n}", *it) for n, it in enumerate(bounds)]),
        trials,
    )
    return study.best_value


async def extend(bus, history, contest, seed, share):
    name, function, trials, settings = contest
    measure, bounds, _ = FUNCTIONS[function]
    fields = {
        "parameters": [double(f"x{n}", *each) for n, each in enumerate(bounds)],
        "algorithm": algorithm(name, random_state=seed, **settings),
    }
    request = msgspec.convert(fields, SuggestRequest)
    while len(history) < trials * share:
        question = msgspec.structs.replace(request, history=tuple(history))
        (point,) = (await bus.ask(SUGGEST, question, timeout=60)).points
        value = float(measure([float(each) for each in point.values.values()]))
        history.append(msgspec.structs.replace(point, objective=value))


async def through_muster(suggester, seeds):
    """Every search is asked of the service, which is restarted twice in the course of each."""
    histories = [[[] for _ in range(seeds)] for _ in CONTESTS]
    for share in (0.5, 0.75, 1):
        async with Bus.connect(suggester.nats_url) as bus:
            for contest, searches in zip(CONTESTS, histories, strict=True):
                for seed, history in enumerate(searches):
                    await extend(bus, history, contest, seed, share)
        if share < 1:
            suggester.stop()
            suggester.start()
    return [[min(point.objective for point in each) for each in searches] for searches in histories]


def peers(seeds):
    return [
        [
            [directly(each, function, trials, seed) for seed in range(seeds)]
            for each in (name, "random")
        ]
        for name, function, trials, _ in CONTESTS
    ]


def compare_searches(suggester, seeds):
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(peers, seeds)
        ours = asyncio.run(through_muster(suggester, seeds))
    columns = ("algorithm", "function", "trials", "muster", "library", "random")
    table = Table(*columns, title=f"Median distance from the optimum, over {seeds} seeds")
    better, worse = [], []
    for contest, muster, (library, chance) in zip(CONTESTS, ours, theirs.result(), strict=True):
        name, function, trials, _ = contest
        gaps = (statistics.median(it) - FUNCTIONS[function][2] for it in (muster, library, chance))
        table.add_row(name, function, str(trials), *(f"{gap:.3f}" for gap in gaps))
        better.append(mannwhitneyu(muster, chance, alternative="less").pvalue)
        worse.append(mannwhitneyu(muster, library, alternative="greater").pvalue)
    Console().print(table)
    report.show_target("Beats random search: the weakest p-value", max(better), most=0.05)
    report.show_target("Trails its library: the strongest p-value", min(worse), least=SIGNIFICANT)


def add_history(client, owner, names, count):
    """Ended Trials, and the ledger that lists them."""
    name, chance = owner["metadata"]["name"], random.Random(0)
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    owners = [{**kind, "name": name, "uid": owner["metadata"]["uid"], "controller": True}]
    points = [{each: chance.random() for each in names} for _ in range(count)]
    entries = [
        {
            "name": f"{name}-{number:08}",
            "parameterAssignments": [{"name": key, "value": repr(x)} for key, x in point.items()],
        }
        for number, point in enumerate(points)
    ]

    def add(plural, metadata, spec, status):
        metadata = metadata | {"ownerReferences": owners}
        client.create(kind | {"kind": plural[:-1].title(), "metadata": metadata, "spec": spec})
        client.patch(plural, metadata["name"], {"status": status}, subresource="status")

    def add_trial(number):
        entry, loss = entries[number], repr(math.dist(points[number].values(), [0.3] * len(names)))
        add(
            "trials",
            {"name": entry["name"], "labels": {NUMBER_LABEL: str(number)}},
            {"parameterAssignments": entry["parameterAssignments"]},
            {
                "conditions": [{"type": "Succeeded", "status": "True"}],
                "observation": {"metrics": [{"name": "loss", "min": loss}]},
            },
        )

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_trial, range(count)))
    ledger = {"suggestionCount": count, "suggestions": entries}
    add("suggestions", {"name": name}, {"requests": count}, ledger)


def time_hand_over(client, name):
    """Seconds from a trial's Job showing as complete to the next trial's Job existing."""
    labels = f"katib.kubeflow.org/experiment={name}"
    (pod,) = wait_for(lambda: client.list("pods", labels=labels, fields="status.phase=Running"))
    job = pod["metadata"]["ownerReferences"][0]["name"]
    client.patch("pods", pod["metadata"]["name"], {"metadata": {"annotations": script(run=0)}})
    still_running, deadline = time.monotonic(), time.monotonic() + 60
    while (asked := time.monotonic()) < deadline:
        jobs = {it["metadata"]["name"]: it["status"] for it in client.list("jobs", labels=labels)}
        if jobs.keys() - {job}:
            return time.monotonic() - still_running
        if job in jobs and "completionTime" not in jobs[job]:
            still_running = asked
        time.sleep(0.02)
    raise TimeoutError(f"no trial followed {job}")


def time_hand_overs(client, suggester, history, rounds):
    parameters = [double(f"x{n}", 0, 1) for n in range(5)]
    names, algorithms = [each["name"] for each in parameters], dict.fromkeys(c[0] for c in CONTESTS)
    pods = trial_pods(names, gpus=0, run="inf")
    pods["spec"]["nodeName"] = "a"
    suggester.stop()
    client.create(node("a"))
    for name in algorithms:
        spec = {"algorithm": algorithm(name), "parallelTrialCount": 1}
        owner = client.create(experiment(name, parameters, trial_job(pods), **spec))
        add_history(client, owner, names, history)
    suggester.start()
    wait_for(lambda: len(client.list("pods", fields="status.phase=Running")) == len(algorithms))
    times = {
        name: [time_hand_over(client, name) * 1000 for _ in range(rounds)] for name in algorithms
    }
    title = f"From a trial's end to the next one's Job, after {history:,} trials"
    report.show_figures(title, "ms", times)
    report.show_target("The slowest, in seconds", max(map(max, times.values())) / 1000, most=1)


@click.command(help=__doc__)
@report.count_option("--seeds", 20)
@report.count_option("--history", 1000)
@report.count_option("--rounds", 5)
def main(seeds, history, rounds):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    with ControlPlane(all_crds()) as plane, threadpool_limits(1):
        nats = NatsServer(plane.directory)
        watcher, suggester = (
            Muster(plane.kubeconfig, plane.directory, [name], nats=nats.url)
            for name in ("watcher", "suggester")
        )
        try:
            for server in (nats, watcher, suggester):
                server.start()
            compare_searches(suggester, seeds)
            time_hand_overs(plane.client, suggester, history, rounds)
        finally:
            for server in (suggester, watcher, nats):
                server.kill()


if __name__ == "__main__":
    main()

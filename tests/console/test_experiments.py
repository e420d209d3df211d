from services.console.core.experiments import summarise_experiments
from shared.model.record import Document
from shared.model.state import State

SPEC = {
    "objective": {"type": "maximize", "objectiveMetricName": "accuracy"},
    "algorithm": {"algorithmName": "tpe"},
    "maxTrialCount": 12,
}


def document(name, **fields):
    return Document(
        name=name, namespace="ml", api_version="kubeflow.org/v1beta1", kind="", **fields
    )


def observation(best, latest="0"):
    metrics = [{"name": "loss", "max": "9"}, {"name": "accuracy", "max": best, "latest": latest}]
    return {"metrics": metrics}


def trial(name, ended, *values, experiment="tune"):
    status = {"completionTime": ended, "observation": observation(*values)}
    return document(name, labels={"katib.kubeflow.org/experiment": experiment}, status=status)


def summarise(experiments, trials=()):
    tables = ({each.key: each for each in table} for table in (experiments, trials))
    return summarise_experiments(State(experiments=next(tables), trials=next(tables)))


def test_progress_and_the_best_trial_come_from_the_status():
    status = {
        "conditions": [
            {"type": "Running", "status": "False"},
            {"type": "Succeeded", "status": "True"},
        ],
        "trials": 7,
        "trialsRunning": 2,
        "trialsPending": 1,
        "trialsFailed": 1,
        "currentOptimalTrial": {
            "bestTrialName": "tune-b",
            "parameterAssignments": [{"name": "lr", "value": "0.1"}],
            "observation": observation("0.93"),
        },
    }

    (summary,) = summarise([document("tune", spec=SPEC, status=status)])

    assert (summary.state, summary.finished, summary.max_trials) == ("Succeeded", 4, 12)
    assert (summary.best_trial, summary.best_value) == ("tune-b", 0.93)
    assert summary.best_parameters == {"lr": "0.1"}


def test_the_plot_has_the_numbers_of_its_own_finished_trials_in_order():
    trials = [
        trial("late", "2026-01-01T00:00:09Z", "0.9"),
        trial("early", "2026-01-01T00:00:01Z", "0.5"),
        trial("running", None, "0.7"),
        trial("silent", "2026-01-01T00:00:02Z", "unavailable"),
        trial("diverged", "2026-01-01T00:00:03Z", "nan"),
        trial("malformed", 5, "0.6"),
        trial("foreign", "2026-01-01T00:00:04Z", "0.8", experiment="other"),
    ]

    assert summarise([document("tune", spec=SPEC)], trials)[0].values == (0.5, 0.9)


def test_the_metric_strategy_chooses_the_value():
    strategies = [{"name": "accuracy", "value": "latest"}]
    spec = {**SPEC, "objective": {**SPEC["objective"], "metricStrategies": strategies}}
    trials = [trial("a", "2026-01-01T00:00:01Z", "0.9", "0.4")]

    assert summarise([document("tune", spec=spec)], trials)[0].values == (0.4,)


def test_a_malformed_experiment_affects_only_itself():
    bad, good = summarise(
        [document("bad", spec={"maxTrialCount": "many"}), document("good", spec=SPEC)]
    )

    assert (bad.state, good.state) == ("Invalid", "Created")
    assert "maxTrialCount" in bad.message

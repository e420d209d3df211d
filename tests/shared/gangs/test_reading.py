"""Which pods form a gang, and how its terms are read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.gangs import roles
from shared.gangs.elastic import MAX_GANG_SIZE, read_bounds
from shared.gangs.reading import read_gangs
from shared.model import names
from shared.model.durations import format_duration, parse_duration
from shared.model.group import COSCHEDULING
from shared.model.state import State
from tests.support.builders import pod, pod_group, workload
from tests.support.scheduling import flat, kind_of

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
ANNOTATIONS = [
    names.MIN_REPLICAS,
    names.MAX_REPLICAS,
    names.STEP,
    names.COOLDOWN,
    names.RUN_TIME,
    names.LAST_CHECKPOINT,
    names.COOLDOWN_TIME,
    names.GROUP_MIN_MEMBER,
    names.TASK_PRIORITY,
    names.TOPOLOGY_MODE,
    names.TOPOLOGY_HIGHEST_TIER,
    names.COMPLETION_INDEX,
]
WORDS = st.one_of(st.text(), st.text("0123456789.+-_eEhmsunTZ: ²٣"), st.just("9" * 5000))


def gangs_of(*records):
    state = State()
    for record in flat(records):
        state.table(kind_of(record))[record.key] = record
    return read_gangs(state, state.pods.values())


def only_gang(*records):
    [gang] = gangs_of(*records).values()
    return gang


def test_groups_of_one_name_in_two_dialects_are_two_gangs():
    groups = [pod_group("g", 2), pod_group("g", 3, api_version=COSCHEDULING)]
    pods = [pod("a", group="g"), pod("b", labels={names.COSCHEDULING_GROUP: "g"}), pod("g")]
    assert sorted(gang.minimum for gang in gangs_of(groups, pods).values()) == [1, 2, 3]


def test_a_deployments_pods_are_one_gang_across_its_replica_sets():
    minimum = {"annotations": {names.MIN_REPLICAS: "2"}}
    top = workload("web", "Deployment", **minimum)
    sets = [workload(name, "ReplicaSet", owner=top.ref, **minimum) for name in ("old", "new")]
    gang = only_gang(top, sets, [pod(each.name, owner=each.ref) for each in sets])
    assert (gang.key, gang.minimum, len(gang.pending)) == ("deployment/default/web", 2, 2)


def test_a_jobs_finished_pods_count_after_they_are_deleted():
    job = workload("j", annotations={names.MIN_REPLICAS: "4"}, succeeded=3)
    assert only_gang(job, pod("last", owner=job.ref)).missing == 1


def test_a_pod_group_counts_the_deleted_successes_of_each_of_its_jobs():
    loaders, workers = workload("loaders", succeeded=1), workload("workers", succeeded=3)
    group = pod_group("g", 6, role_minimums={"loader": 2, "worker": 4})
    pods = [
        pod("loader", group="g", role="loader", owner=loaders.ref),
        pod("worker", group="g", role="worker", owner=workers.ref),
        pod("done", group="g", role="worker", owner=workers.ref, node="n", phase="Succeeded"),
    ]
    gang = only_gang(group, loaders, workers, pods)
    assert (gang.missing, gang.demand().role_counts) == (2, {"loader": 1, "worker": 1})


def test_the_leader_comes_first_and_ranks_are_numbers():
    names_ = ["job-worker-10", "job-worker-9", "job-launcher"]
    gang = only_gang(pod_group("g", 3), [pod(name, group="g") for name in names_])
    assert [each.name for each in gang.pending] == names_[::-1]
    assert roles.leader_count(gang.pending) == 1


def test_a_run_time_is_the_stated_one_or_else_the_nearest_deadline():
    job = workload("j", deadline=600.0)
    assert only_gang(job, pod("p", owner=job.ref, deadline=900.0)).run_time == 600
    stated = pod("p", owner=job.ref, annotations={names.RUN_TIME: "1h30m"})
    assert only_gang(job, stated).run_time == 5400


@pytest.mark.parametrize("key", [names.RUN_TIME, names.LAST_CHECKPOINT, names.COOLDOWN_TIME])
def test_an_unreadable_hint_is_named_in_a_warning_and_stops_nothing(key):
    gang = only_gang(pod("p", annotations={key: "soon"}))
    [warning] = gang.warnings
    assert key in warning and "'soon'" in warning and not gang.problem


def test_a_gang_past_the_limit_is_refused_by_its_size():
    gang = only_gang(pod_group("g", MAX_GANG_SIZE + 1), pod("p", group="g"))
    assert str(MAX_GANG_SIZE) in gang.problem


@SEEDED
@given(st.dictionaries(st.sampled_from(ANNOTATIONS), WORDS))
def test_any_annotations_give_sane_terms_or_a_problem_that_names_one(annotations):
    job = workload("j", annotations=annotations)
    pods = [pod(f"p{i}", owner=job.ref, annotations=annotations) for i in range(2)]
    for gang in gangs_of(job, pods).values():
        assert not gang.problem or any(key in gang.problem for key in annotations)
        assert 1 <= gang.minimum <= MAX_GANG_SIZE and 0 <= (gang.run_time or 0) < float("inf")
    try:
        bounds = read_bounds(job)
    except ValueError as error:
        assert any(key in str(error) for key in annotations)
    else:
        assert bounds is None or bounds.minimum <= bounds.at_most(MAX_GANG_SIZE) <= bounds.maximum


@SEEDED
@given(WORDS)
def test_any_text_is_a_finite_duration_or_is_refused_briefly(text):
    try:
        assert 0 <= parse_duration(text) < float("inf")
    except ValueError as error:
        assert "is not a duration" in str(error) and len(str(error)) < 800


@SEEDED
@given(st.integers(0, 10**7))
def test_a_formatted_duration_reads_back_to_within_a_minute(seconds):
    assert 0 <= seconds - parse_duration(format_duration(seconds)) < (60 if seconds >= 3600 else 1)

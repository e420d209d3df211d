"""Which of a gang's pods start, and how pods of different sizes are packed."""

from collections import Counter
from random import Random

import pytest

from shared.placement import Cause
from tests.support.builders import node, pod
from tests.support.placing import cluster_of, placed, refused, workers


def nodes(count, gpus):
    return cluster_of([node(f"n{number}", gpus) for number in range(count)])


def assert_packed(count, gpus, sizes):
    pods = [pod(f"p{number}", size) for number, size in enumerate(sizes)]
    used = Counter()
    for name, where in placed(nodes(count, gpus), pods).items():
        used[where] += sizes[int(name[1:])]
    assert used.total() == sum(sizes) and max(used.values()) <= gpus


@pytest.mark.parametrize("copies", [1, 8, 100])
@pytest.mark.parametrize(("gpus", "sizes"), [(10, [4, 4, 3, 3, 3, 3]), (7, [3, 3, 2, 2, 2, 2])])
def test_a_gang_that_first_fit_would_miss_is_placed(copies, gpus, sizes):
    assert_packed(2 * copies, gpus, sizes * copies)


def test_nodes_cut_into_pieces_take_their_pieces_back():
    for seed in range(20):
        random, sizes = Random(seed), []
        for _ in range(count := random.randint(4, 24)):
            sizes += random.choice([[5, 4, 4, 3], [7, 5, 4], [7, 3, 3, 3], [5, 5, 3, 3], [9, 7]])
        assert_packed(count, 16, random.sample(sizes, len(sizes)))


def test_the_reason_tells_a_shortage_from_a_bad_cut():
    short = refused(nodes(2, 8), [*workers(2, 6), *workers(2, 3, "small")])
    assert "together they need 18 nvidia.com/gpu" in short.message and "16 free" in short.message
    cut = refused(nodes(2, 8), [*workers(2, 6), pod("small", 3)])
    assert cut.cause is Cause.RESOURCES and "not fit together on the 2 usable nodes" in cut.message


def test_the_reason_says_when_the_search_gave_up():
    # Even sizes cannot fill odd nodes, which the search can only learn by trying.
    sizes = [2 * size for size in range(100, 140)]
    pods = [pod(f"p{size}", size) for size in sizes]
    misfit = refused(nodes(8, sum(sizes) // 8), pods)
    assert misfit.cause is Cause.SEARCH_BOUND and "reached its limit" in misfit.message


def test_workers_do_not_overtake_their_leader():
    pods = [pod("driver", 9, role="driver"), *workers(5, 1, role="executor")]
    assert "(such as driver)" in refused(nodes(1, 8), pods, count=3, leaders=1).message
    refused(nodes(1, 8), pods, count=3, role_counts={"driver": 1, "executor": 2})
    assert list(placed(nodes(1, 8), pods, count=3)) == ["w-0", "w-1", "w-2"]


def test_role_minimums_reach_past_the_first_pods():
    pods = [*workers(4, 1, "a", role="a"), *workers(2, 1, "b", role="b")]
    assert sorted(placed(nodes(1, 8), pods, count=3, role_counts={"b": 1})) == ["a-0", "a-1", "b-0"]
    misfit = refused(nodes(1, 8), pods, count=3, role_counts={"b": 3})
    assert (misfit.cause, misfit.wants_room) == (Cause.MEMBERS, False)


def test_later_pods_stand_in_only_for_as_many_as_do_not_fit():
    pods = [*workers(3, 3, "big"), *workers(3, 1, "small")]
    chosen = placed(nodes(1, 8), pods, count=4)
    assert sorted(chosen) == ["big-0", "big-1", "small-0", "small-1"]

"""The examples of gangs and queues do what their pages say."""

from pathlib import Path

import pytest
import yaml

from services.sandbox.waiting import wait_for
from tests.support.objects import gpu_nodes

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.usefixtures("muster")


def create(kube, *paths):
    for path in paths:
        kube.add(list(yaml.safe_load_all(path.read_bytes())))


def test_every_example_gang_starts(kube):
    kube.add(gpu_nodes(16))
    create(kube, *(EXAMPLES / "gangs").iterdir())
    wanted = sum(job["spec"].get("parallelism", 1) for job in kube.list("jobs"))
    kube.wait_bound(wanted + sum(each["spec"]["replicas"] for each in kube.list("statefulsets")))


def test_the_borrower_gives_back_just_its_surplus(kube):
    kube.add(gpu_nodes(16))
    create(kube, EXAMPLES / "queues/teams.yaml", EXAMPLES / "queues/borrower.yaml")
    kube.wait_bound(12, "job-name=borrower")
    create(kube, EXAMPLES / "queues/reclaimer.yaml")
    kube.wait_bound(8, "job-name=reclaimer")
    assert len(kube.placement("job-name=borrower")) == 8
    wait_for(lambda: len(kube.list("events", fields="reason=Reclaimed")) == 4, "four Events")

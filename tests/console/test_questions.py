"""The allocator's answering, on the real bus."""

import asyncio

import pytest

from services.allocator import questions
from services.allocator.service import SERVICE
from shared.bus import Bus, BusError, NoAnswer
from shared.messages.insight import STATUS, StatusRequest
from shared.model import names
from tests.support.in_process import running
from tests.support.objects import node, pod


async def test_answers_without_time_get_starts_later_and_a_flood_is_refused(
    kube, start_muster, nats, control_plane, monkeypatch
):
    monkeypatch.setattr(questions, "ANSWER_SECONDS", 0)
    monkeypatch.setattr(questions, "MOST_QUESTIONS", 2)
    hour = {"annotations": {names.RUN_TIME: "1h"}}
    kube.add(node("n"), pod("a", 8, nodeName="n", **hour), pod("b", 8, **hour), pod("c", 8, **hour))
    start_muster("watcher")

    async with running(SERVICE, nats.url, control_plane.kubeconfig), Bus.connect(nats.url) as bus:
        starts = [None]
        while None in starts:
            try:
                status = await bus.ask(STATUS, StatusRequest(), timeout=60)
                starts = [gang.estimate.start for gang in status.waiting]
            except NoAnswer:
                await asyncio.sleep(0.05)  # It does not lead yet.
        assert starts[1] - starts[0] == pytest.approx(3600)

        flood = (bus.ask(STATUS, StatusRequest(), timeout=60) for _ in range(20))
        replies = await asyncio.gather(*flood, return_exceptions=True)
    refusals = [str(each) for each in replies if isinstance(each, BusError)]
    assert 0 < len(refusals) <= 18
    assert all("2 questions are waiting already" in each for each in refusals)

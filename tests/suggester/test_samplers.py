import asyncio
from contextlib import suppress

import msgspec
import psutil

from services.suggester.samplers import Samplers
from shared.messages.suggest import SuggestRequest
from tests.support.experiments import algorithm, double


def request(name):
    fields = {"parameters": [double("x", 0, 1, step="0.5")], "algorithm": algorithm(name)}
    return msgspec.convert(fields, SuggestRequest)


async def test_an_algorithm_returns_to_the_worker_that_has_run_it():
    others, samplers = set(psutil.Process().children()), Samplers()
    running = asyncio.create_task(samplers.run())
    try:
        await samplers.suggest(request("grid"))
        (first,) = set(psutil.Process().children()) - others
        first.suspend()
        stuck = asyncio.create_task(samplers.suggest(request("grid")))
        await asyncio.sleep(0)
        await samplers.suggest(request("random"))
        first.resume()
        await stuck
        first.suspend()  # It is the last to have come free, and would otherwise be taken.
        assert (await asyncio.wait_for(samplers.suggest(request("random")), 30)).points
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running

"""What the binder does about requests that fail."""

import asyncio
from collections.abc import Awaitable, Iterable

import tenacity

from shared.kube import Fault, KubeError, WriteRefused

PATIENCE = 4.0
BACK_OFF = tenacity.wait_exponential(multiplier=0.05, max=1)


def may_pass(error: BaseException) -> bool:
    """Not a disruption budget's refusal, nor the end of this binder's term."""
    return (
        isinstance(error, KubeError)
        and error.fault is not Fault.PERMANENT
        and not isinstance(error, WriteRefused)
        and not refused_by_budget(error)
    )


def refused_by_budget(error: KubeError) -> bool:
    return "DisruptionBudget" in error.causes


def retrying(seconds: float = PATIENCE) -> tenacity.AsyncRetrying:
    """Only for requests that are harmless to repeat."""
    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(may_pass),
        wait=BACK_OFF,
        stop=tenacity.stop_after_delay(seconds),
        reraise=True,
    )


async def all_to_the_end(requests: Iterable[Awaitable[object]]) -> None:
    """Sends them at once, and lets every one end before it raises the first failure."""
    for result in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result

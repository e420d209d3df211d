"""Answers `nats micro`: which replicas run, what each answers, and how often it has."""

from dataclasses import replace
from importlib.metadata import version

from nats.micro.service import (
    EndpointInfo,
    EndpointStats,
    Service,
    ServiceConfig,
    ServiceInfo,
    ServiceStats,
)

from shared.bus.connection import Connection


class Discovery(Service):
    """The bus does its own subscribing, so the endpoints come from its tallies."""

    def __init__(self, connection: Connection, name: str, replica: str) -> None:
        config = ServiceConfig(name, version("muster"), metadata={"replica": replica})
        super().__init__(connection.client, config)
        self._tallies = connection.tallies

    def info(self) -> ServiceInfo:
        endpoints = [
            EndpointInfo(_short(subject), subject, tally.queue_group)
            for subject, tally in self._tallies.items()
        ]
        return replace(super().info(), endpoints=endpoints)

    def stats(self) -> ServiceStats:
        endpoints = [
            EndpointStats(
                name=_short(subject),
                subject=subject,
                queue_group=tally.queue_group,
                num_requests=tally.requests,
                num_errors=tally.errors,
                last_error=tally.last_error,
                processing_time=tally.nanoseconds,
                average_processing_time=tally.nanoseconds // max(tally.requests, 1),
            )
            for subject, tally in self._tallies.items()
        ]
        return replace(super().stats(), endpoints=endpoints)


def _short(subject: str) -> str:
    """An endpoint's name may have no dots."""
    return subject.removeprefix("muster.").replace(".", "-")

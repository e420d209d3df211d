"""How a service is doing, answered by the replica that acts."""

from shared.messages.subject import Call
from shared.model.record import Value


class HealthRequest(Value, frozen=True, kw_only=True):
    with_metrics: bool = False


class Health(Value, frozen=True, kw_only=True):
    replica: str
    in_step: bool
    metrics: str = ""  # in Prometheus' text format


def health_of(service: str) -> Call[HealthRequest, Health]:
    return Call(f"muster.health.{service}", HealthRequest, Health)

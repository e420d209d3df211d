"""Spans and logs of one process."""

import json
import os
import subprocess
import sys

import pytest

from services.watcher.core.ledger import Source
from services.watcher.traces import GATHERING_SECONDS, Traces
from shared.bus import Bus
from shared.errors import MusterError
from shared.messages.health import Health, HealthRequest, health_of
from shared.model.kinds import Kind
from shared.telemetry import span, trace_id
from shared.telemetry.tracing import chosen_exporter, tracing
from tests.support.builders import pod, pod_group
from tests.support.collector import Collector, lineage
from tests.support.in_process import subscribed


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        for name, value in collector.environment.items():
            monkeypatch.setenv(name, value)
        yield collector


def run_python(code, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")} | variables
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("environment", "exporter"),
    [
        ({}, "none"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x"}, "otlp"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, "otlp"),
        ({"OTEL_EXPORTER_ZIPKIN_ENDPOINT": "x"}, "zipkin"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "None"}, "none"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "TRUE"}, "none"),
    ],
)
def test_the_standard_variables_choose_the_exporter(environment, exporter):
    assert chosen_exporter(environment) == exporter


@pytest.mark.parametrize(
    ("variable", "value"),
    [("OTEL_TRACES_EXPORTER", "pigeon"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")],
)
def test_what_is_not_supported_is_named(collector, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(MusterError, match=f"{variable} is '{value}'"), tracing("test"):
        pass


def test_opentelemetry_is_not_even_imported_unless_it_is_asked_for():
    code = """if True:
        import sys, shared.runtime
        from shared.telemetry.tracing import span, tracing
        with tracing("test"), span("work"):
            print([name for name in sys.modules if name.startswith("opentelemetry")])
    """
    assert run_python(code).stdout == "[]\n"


def test_logs_are_json_lines_with_the_service_and_the_trace(collector):
    code = """if True:
        import logging, structlog
        from shared.telemetry.logs import configure_logs
        from shared.telemetry.tracing import span, tracing
        configure_logs("test")
        with tracing("test"), span("work"):
            structlog.get_logger().info("placed", gang='two\\nlines"')
            logging.getLogger("library").warning("careful")
    """
    ours, theirs = map(json.loads, run_python(code, **collector.environment).stderr.splitlines())
    [work] = collector.spans
    common = {"service": "test", "trace_id": work.trace_id}
    assert ours.items() >= {"event": "placed", "gang": 'two\nlines"', **common}.items()
    assert theirs.items() >= {"event": "careful", "level": "warning", **common}.items()


async def test_a_call_continues_its_callers_trace_and_starts_none(collector, nats):
    async def handle(_request):
        return Health(replica="only", in_step=True)

    call = health_of("test")
    with tracing("test"):
        async with Bus.connect(nats.url) as caller, Bus.connect(nats.url) as callee:
            await callee.answer(call, handle)
            await subscribed(callee.connection.client)
            await caller.ask(call, HealthRequest(), 30)
            with span("work"):
                await caller.ask(call, HealthRequest(), 30)
    [answer] = [each for each in collector.spans if each.name == call.subject]
    assert [each.name for each in lineage(answer, collector.spans)] == ["work", call.subject]


def test_a_group_and_its_waiting_pods_share_one_trace(collector):
    traces, source = Traces(frozenset({"muster"})), Source(Kind.PODS, "v1", "Pod")

    def trace_of(record, now=0):
        return trace_id(traces.begin(source, "ADDED", record, now))

    with tracing("test"):
        first = trace_of(pod("a", group="g"))
        assert trace_of(pod_group("g", 2)) == trace_of(pod("b", group="g")) == first
        assert trace_of(pod("c", group="other")) not in ("", first)
        assert trace_of(pod("replacement", group="g"), GATHERING_SECONDS + 1) not in ("", first)
        assert trace_of(pod("a", group="g", node="n1")) == ""
        assert trace_of(pod("theirs", scheduler="default-scheduler")) == ""

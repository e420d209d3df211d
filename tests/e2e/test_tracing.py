"""One trace follows a gang through four processes, to its calls of Kubernetes."""

import socket

import urllib3

from services.sandbox.servers import Jaeger
from services.sandbox.waiting import wait_for
from shared.processes import LOOPBACK
from tests.support.collector import Collector, lineage
from tests.support.objects import TOPOLOGY_SETTINGS, gang, gpu_nodes

SERVICES = ("watcher", "allocator", "topology", "binder")
ON_THE_WAY = {f"muster-{name}" for name in SERVICES}


def submit(kube):
    """A gang that either of two racks could take, so that the topology service is asked."""
    in_one_rack = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    kube.add(gpu_nodes(8), gang("traced", 2, 8, group_spec=in_one_rack))
    kube.wait_bound(2)


def test_each_bind_descends_from_the_watchers_sight_of_the_gang(kube, start_muster):
    with Collector() as collector:
        environment = {**collector.environment, "MUSTER_LOG_LEVEL": "debug"}
        muster = start_muster(*SERVICES, settings=TOPOLOGY_SETTINGS, env=environment)
        submit(kube)

        def lines_to(wanted, count):
            spans = list(collector.spans)
            lines = [lineage(span, spans) for span in spans if wanted(span)]
            return len(lines) >= count and all(lines) and lines

        binds = wait_for(
            lambda: lines_to(lambda span: span.attributes.get("path", "").endswith("/binding"), 2)
        )
        rankings = wait_for(lambda: lines_to(lambda span: span.service == "muster-topology", 1))

    def services(line):
        return [*dict.fromkeys(span.service.removeprefix("muster-") for span in line)]

    assert [services(line) for line in binds] == [["watcher", "allocator", "binder"]] * 2
    assert services(rankings[-1]) == ["watcher", "allocator", "topology"]
    [trace_id] = {line[0].trace_id for line in (*binds, *rankings)}
    decisions = [span for span in binds[0] if span.service == "muster-allocator"]
    assert any(span.attributes.get("reason") for span in decisions)
    assert f'"trace_id": "{trace_id}"' in muster.output()


def test_jaeger_has_the_whole_trace_that_why_names(kube, start_muster, tmp_path):
    jaeger = Jaeger(tmp_path)
    jaeger.start()
    try:
        environment = {**jaeger.exporter_environment, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        muster = start_muster(*SERVICES, "console", settings=TOPOLOGY_SETTINGS, env=environment)
        submit(kube)
        why = muster.get(f"/api/v1/why?name=traced&namespace={kube.namespace}").json()

        def is_whole():
            reply = urllib3.request("GET", f"{jaeger.url}/api/traces/{why['trace_id']}")
            if reply.status != 200:
                return False
            [trace] = reply.json()["data"]
            spans = trace["spans"]
            parents = {each["spanID"] for span in spans for each in span["references"]}
            return (
                {each["serviceName"] for each in trace["processes"].values()} == ON_THE_WAY
                and parents <= {span["spanID"] for span in spans}
                and sum("/binding" in str(span["tags"]) for span in spans) == 2
            )

        wait_for(is_whole, "the whole trace in Jaeger")
    finally:
        jaeger.kill()


def test_a_collector_that_never_answers_holds_up_neither_binds_nor_the_stop(kube, start_muster):
    with socket.create_server((LOOPBACK, 0)) as deaf:
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{LOOPBACK}:{deaf.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
            "OTEL_BSP_MAX_QUEUE_SIZE": "2",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
        }
        needed = ("watcher", "allocator", "binder")
        services = [start_muster(name, env=environment, wait=False) for name in needed]
        for service in services:
            service.wait_ready()
        kube.add(gpu_nodes(2), gang("traced", 16))
        kube.wait_bound(16)
        deaf.settimeout(60)
        with deaf.accept()[0] as export:
            assert export.recv(15) == b"POST /v1/traces"
            for service in services:
                service.stop()
                assert service.exit_code == 0

"""Fixtures for the tests that need a real bus, a real control plane or a running Muster."""

import gc
import itertools
import os
import signal
from pathlib import Path

import pytest

from services.sandbox.aggregation import Aggregation
from services.sandbox.control_plane import ControlPlane
from services.sandbox.servers import NatsServer
from shared.runtime.process import GC_THRESHOLDS
from tests.support.cluster import BUILT_IN_KINDS, Kube, wipe
from tests.support.muster import Muster

_namespaces = (f"test-{number}" for number in itertools.count())
_LOGS = pytest.StashKey[list]()


def pytest_configure():
    # The control plane's programs spend a fifth less time if they collect garbage less often.
    os.environ.setdefault("GOGC", "300")
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Spare the collector the modules and thousands of items, which live until the end."""
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each worker takes a file at a time, but one takes all the tests of the shared Muster.

    Any other test on the cluster stops that Muster, and it takes seconds to start again.
    """
    items.sort(key=lambda item: "muster" not in item.fixturenames)
    for item in items:
        group = "muster" if "muster" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for process, start in item.stash.get(_LOGS, []):
            report.sections.append((f"Log of {process.name}", process.output()[start:][-20_000:]))
    return report


@pytest.fixture
def show_log(request):
    """Call it with a process, to see what that logs from now on if the test fails."""
    logs = request.node.stash.setdefault(_LOGS, [])
    return lambda process: logs.append((process, len(process.output())))


@pytest.fixture(scope="session")
def reference_dir():
    if not os.environ.get("MUSTER_REFERENCE_DIR"):
        pytest.skip("MUSTER_REFERENCE_DIR is not set")
    return Path(os.environ["MUSTER_REFERENCE_DIR"])


@pytest.fixture
def nats(tmp_path):
    """A NATS server of this test's own, which it may kill and start again."""
    server = NatsServer(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def control_plane():
    from shared.resources import all_crds

    with ControlPlane(all_crds(), run_commands=True, device_features=True) as plane:
        yield plane


@pytest.fixture(scope="session")
def _aggregation(control_plane):
    return Aggregation(control_plane)


@pytest.fixture(scope="session")
def _shared_muster(control_plane, _aggregation):
    """Started by the first test that asks for `muster`."""
    bus = NatsServer(control_plane.directory)
    bus.start()
    services = os.environ.get("MUSTER_TEST_SERVICES", "").split()
    process = Muster(
        control_plane.kubeconfig,
        control_plane.directory,
        services,
        nats=bus.url,
        env=_aggregation.environment,
    )
    yield process
    process.kill()
    bus.kill()


@pytest.fixture
def kube(request, control_plane, _shared_muster):
    """A client in a fresh namespace of a cluster that has no nodes and no workloads."""
    if "muster" not in request.fixturenames:
        _shared_muster.stop()
    client = Kube(control_plane.kubeconfig, next(_namespaces))
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": client.namespace}})
    yield client
    custom = [crd["metadata"]["name"] for crd in client.list("customresourcedefinitions")]
    leases = [] if _shared_muster.running else ["leases"]
    wipe(client, [*filter(client.serves, custom), *BUILT_IN_KINDS, *leases])


@pytest.fixture
def muster(kube, _shared_muster, show_log):
    """`muster run` with every service and the default settings, shared between tests."""
    show_log(_shared_muster)
    if not _shared_muster.running:
        _shared_muster.start(wait=False)
    _shared_muster.wait_ready()
    return _shared_muster


@pytest.fixture
def aggregation(muster, kube, _aggregation):
    """Serves the shared Muster's API through Kubernetes, for the length of the test."""
    _aggregation.register()
    yield _aggregation
    kube.delete("apiservices", "v1alpha1.visibility.muster.dev")
    kube.delete("clusterroles", "muster-user")


@pytest.fixture
def start_muster(control_plane, kube, nats, tmp_path, show_log):
    """Starts `muster run` for the named services, on the test's own `nats`.

    One service runs in the process that is returned; several run under its supervisor.
    """
    started = []

    def start(*services, wait=True, kubeconfig=control_plane.kubeconfig, **options):
        process = Muster(kubeconfig, tmp_path, services, **{"nats": nats.url, **options})
        started.append(process)
        show_log(process)
        process.start(wait=wait)
        return process

    yield start
    for process in started:
        process.kill()

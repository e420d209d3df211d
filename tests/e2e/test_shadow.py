"""`--shadow` beside another scheduler, which the test plays."""

from shared.bus import Bus
from shared.messages.shadow import DIFFERENCE, Would
from tests.support.in_process import subscribed, until
from tests.support.objects import gang, node, pod, priority_class, queue
from tests.support.proxy import Proxy

THEIRS = {"schedulerName": "other"}


def bind(kube, name, to):
    binding = {"metadata": {"name": name}, "target": {"name": to}}
    kube.request("POST", kube.path("pods", name) + "/binding", binding)


async def test_it_reports_differences_and_writes_nothing(
    kube, control_plane, nats, start_muster, tmp_path
):
    def counted(metric):
        lines = muster.get("/metrics").data.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(metric))

    def found(would, name):
        return [d for d in differences if d.would is would and d.subject.endswith(f"/{name}")]

    differences = []
    kube.add(node("a", gpus=2), node("b", gpus=2), priority_class("high", 1000))
    with Proxy(control_plane, tmp_path) as proxy:
        flags = ["--shadow", "--scheduler-name=other"]
        muster = start_muster(kubeconfig=proxy.kubeconfig, flags=flags)
        async with Bus.connect(nats.url) as bus:
            await bus.subscribe(DIFFERENCE, differences.append)
            await subscribed(bus.connection.client)
            kube.add(queue("none", capability={"nvidia.com/gpu": "0"}))
            kube.add(gang("spread", 2, **THEIRS))
            kube.add(gang("over", 1, group_spec={"queue": "none"}, **THEIRS))
            await until(lambda: counted("muster_shadow_plans_total") == 1)
            await until(lambda: counted("muster_shadow_waiting_gangs") == 1)
            for name, to in [("spread-0", "a"), ("spread-1", "b"), ("over-0", "b")]:
                bind(kube, name, to)
            await until(
                lambda: found(Would.PLACE_ELSEWHERE, "spread") and found(Would.WAIT, "over")
            )

            kube.add(pod("urgent", 2, priorityClassName="high", **THEIRS))
            await until(
                lambda: any("urgent" in each.subject + each.message for each in differences)
            )

        assert len(differences) == len(set(differences))
        assert counted("muster_shadow_plans_total") == 1
        assert counted("muster_shadow_differences_total") >= 3
        assert {request.method for request in proxy.requests} == {"GET"}
        muster.kill()

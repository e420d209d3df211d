"""The real kube-scheduler, to compare Muster with."""

import yaml

from services.sandbox.programs import program
from services.sandbox.servers import Server


class KubeScheduler(Server):
    """Schedules the pods of `default-scheduler`, with its request limits out of the way."""

    def __init__(self, plane, **further_settings):
        config = plane.directory / "kube-scheduler.yaml"
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        }
        config.write_text(yaml.safe_dump(settings | further_settings))
        command = [program("kube-scheduler"), f"--config={config}", "--secure-port=0"]
        # It has no port to ask. A pod made before it has listed the cluster is simply seen later.
        super().__init__("kube-scheduler", command, plane.directory, lambda: bool(self.output()))

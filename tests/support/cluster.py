"""The tests' Kubernetes client, and the cleaning of a shared control plane between tests."""

from contextlib import suppress

from services.sandbox.client import FIELD_MANAGER, ApiError, Client
from services.sandbox.nodes import FAILURE
from services.sandbox.waiting import TimedOut, wait_for
from tests.support.objects import pod as pod_manifest
from tests.support.objects import script

# Owners come before what they own. Custom kinds come before all of these.
BUILT_IN_KINDS = (
    "deployments",
    "statefulsets",
    "daemonsets",
    "replicasets",
    "jobs",
    "pods",
    "poddisruptionbudgets",
    "resourcequotas",
    "persistentvolumeclaims",
    "persistentvolumes",
    "storageclasses",
    "csinodes",
    "csidrivers",
    "csistoragecapacities",
    "volumeattachments",
    "resourceclaims",
    "resourceclaimtemplates",
    "resourceslices",
    "deviceclasses",
    "priorityclasses",
    "nodes",
)


class Kube(Client):
    def create(self, manifest):
        created = super().create(manifest)
        if manifest["kind"] == "PriorityClass":
            # Admission reads classes from a cache, and would refuse a pod that comes at once.
            name, value = created["metadata"]["name"], created["value"]
            wait_for(lambda: self._admitted_priority(name) == value, f"admission to know {name}")
        return created

    def _admitted_priority(self, name):
        trial = pod_manifest("trial", priorityClassName=name)
        try:
            return self.request("POST", self.path("pods"), trial, dryRun="All")["spec"]["priority"]
        except ApiError as error:
            if "no PriorityClass" not in str(error):
                raise
            return None

    def add(self, *manifests):
        """Create manifests, and lists of them, in order."""
        flat = [each for one in manifests for each in (one if isinstance(one, list) else [one])]
        return [self.create(manifest) for manifest in flat]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        try:
            self.request("POST", f"{self.path('pods', pod)}/eviction", eviction)
        except ApiError as error:
            # The API server marks the pod and then deletes it, and its owner may do that sooner.
            if error.status != 404:
                raise

    def placement(self, labels="", namespace=None):
        """The node of each bound pod that has neither ended nor been deleted, by the pod's name."""
        return {
            pod["metadata"]["name"]: pod["spec"]["nodeName"]
            for pod in self.list("pods", namespace, labels=labels, fields="spec.nodeName!=")
            if "deletionTimestamp" not in pod["metadata"]
            and pod["status"]["phase"] in ("Pending", "Running")
        }

    def wait_bound(self, count, labels="", namespace=None, timeout=60):
        """Wait until exactly `count` pods are in the placement, and return it."""
        found = {}

        def reached():
            nonlocal found
            found = self.placement(labels, namespace)
            return len(found) == count

        try:
            wait_for(reached, f"{count} bound pods {labels}", timeout)
        except TimedOut as error:
            raise TimedOut(f"{error}; these are bound: {found}") from None
        return found

    def wait_phase(self, pod, phase, namespace=None):
        return self.wait_for("pods", pod, lambda it: it["status"]["phase"] == phase, namespace)

    def wait_gone(self, kind, name, namespace=None):
        wait_for(lambda: not self.find(kind, name, namespace), f"{kind} {name} to go")

    def script(self, pod, namespace=None, **steps):
        """Change what the stand-in kubelet does with a pod: `run=0` ends it now."""
        return self.patch("pods", pod, {"metadata": {"annotations": script(**steps)}}, namespace)

    def fail_node(self, name, how="dead"):
        """With None, the node comes back."""
        return self.patch("nodes", name, {"metadata": {"annotations": {FAILURE: how}}})

    def events(self, name, namespace=None):
        return self.list("events", namespace, fields=f"involvedObject.name={name}")


def condition(manifest, kind):
    """The object's condition of this type, or an empty dict."""
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def wipe(client, kinds):
    """Delete the objects of these kinds in every namespace, until no controller brings any back.

    Namespaces stay: deleting one costs the API server a request for every kind that it has.
    """
    wait_for(lambda: not sum(_delete_all(client, kind) for kind in kinds), "an empty cluster")


def _delete_all(client, kind):
    doomed = [each["metadata"] for each in client.list(kind, "") if not _stays(kind, each)]
    for metadata in doomed:
        name, namespace = metadata["name"], metadata.get("namespace")
        client.delete(kind, name, namespace, grace=0)
        if metadata.get("finalizers"):
            with suppress(ApiError):  # It may have gone meanwhile; if not, the next round sees it.
                client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
    return len(doomed)


def _stays(kind, manifest):
    name = manifest["metadata"]["name"]
    if kind == "priorityclasses":
        return name.startswith("system-")
    if kind == "leases":
        return manifest["metadata"]["namespace"] == "kube-system"
    writers = {entry["manager"] for entry in manifest["metadata"].get("managedFields", ())}
    made_by_muster = kind.startswith("queues") and name in ("default", "root")
    return made_by_muster and FIELD_MANAGER not in writers

"""Muster's CRDs on the real API server, and beside the upstream ones."""

from typing import Annotated, Any, Literal

import pytest
import yaml
from msgspec import Meta, Struct

from services.sandbox.client import ApiError
from services.sandbox.control_plane import ControlPlane
from services.watcher.service import SERVICE
from shared.kube import Kube
from shared.model.kinds import SOURCES, Kind
from shared.resources import all_crds
from shared.resources.crds import schema_of
from tests.support.in_process import running, until, viewing
from tests.support.objects import pod_group, queue

KEEP = {"x-kubernetes-preserve-unknown-fields": True}


@pytest.fixture
def upstream_crds(reference_dir):
    paths = sorted((reference_dir / "upstream" / "crds").glob("*.yaml"))
    return [yaml.safe_load(path.read_bytes()) for path in paths]


def test_a_struct_becomes_a_structural_schema():
    class Inner(Struct):
        share: Annotated[float, Meta(gt=0)]

    class Outer(Struct):
        inner: Inner | None = None
        mode: Literal["a", "b"] = "a"
        amounts: dict[str, int | str] = {}
        anything: tuple[Any, ...] = ()

    share = {"type": "number", "minimum": 0, "exclusiveMinimum": True}
    assert schema_of(Outer)["properties"] == {
        "inner": {"type": "object", "properties": {"share": share}, "required": ["share"], **KEEP},
        "mode": {"type": "string", "enum": ["a", "b"]},
        "amounts": {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}},
        "anything": {"type": "array", "items": KEEP},
    }


def test_the_watcher_follows_every_kind_that_muster_installs():
    followed = {source for sources in SOURCES.values() for source in sources}
    for spec in (crd["spec"] for crd in all_crds()):
        assert (f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"]) in followed


def test_unknown_fields_are_kept_and_wrong_ones_refused(kube):
    group = kube.create(pod_group("g", 2, fromTheFuture={"deep": [1]}))
    assert group["spec"]["fromTheFuture"] == {"deep": [1]}
    with pytest.raises(ApiError, match=r"spec\.minMember"):
        kube.create(pod_group("negative", -1))


def test_names_scopes_and_versions_are_upstreams(upstream_crds):
    def identity(crd):
        spec = crd["spec"]
        [stored] = [version["name"] for version in spec["versions"] if version["storage"]]
        return spec["names"]["kind"], spec["scope"], stored

    ours = {crd["metadata"]["name"]: identity(crd) for crd in all_crds()}
    theirs = {crd["metadata"]["name"]: identity(crd) for crd in upstream_crds}
    assert theirs.items() <= ours.items()


async def test_the_watcher_starts_without_crds_and_works_with_upstreams(upstream_crds, nats):
    with ControlPlane(controllers=False, kubelet=False) as plane:
        async with (
            running(SERVICE, nats.url, plane.kubeconfig),
            viewing(nats.url, *Kind) as view,
            Kube.connect(str(plane.kubeconfig)) as client,
        ):
            plane.install_crds(upstream_crds)
            plane.client.create_all([pod_group("g", 2), queue("research")])
            groups, queues = view.state.volcano_groups, view.state.queues
            await until(lambda: groups and queues)
            assert groups["default/g"].min_member == 2
            await client.write_status(groups["default/g"].ref, {"phase": "Inqueue"})
            await until(lambda: groups["default/g"].phase == "Inqueue")

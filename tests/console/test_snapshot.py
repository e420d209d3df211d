import json

import msgspec
import pytest

from shared.errors import MusterError
from shared.manifests import read_object
from shared.model.state import State
from shared.settings import Settings, parse_settings
from shared.snapshot import read_snapshot, take_snapshot
from tests.support import objects
from tests.support.builders import node, pod, pod_group, workload


def saved(state, settings=None):
    return msgspec.json.encode(take_snapshot(state, settings or Settings(), {"muster"}, 1000.0))


def test_a_snapshot_reads_back_as_the_state_and_settings(tmp_path):
    state = State(
        nodes={"n": node("n")},
        pods={"default/p": pod("p", group="g", node="n")},
        volcano_groups={"default/g": pod_group("g", 1)},
    )
    settings = parse_settings({"gangs": {"startTimeout": "90s"}, "scope": {"namespaces": ["a"]}})
    (tmp_path / "s.json").write_bytes(saved(state, settings))

    snapshot = read_snapshot(tmp_path / "s.json")

    assert (snapshot.state, snapshot.settings) == (state, settings)
    assert (snapshot.taken, snapshot.schedulers) == (1000.0, ("muster",))


def test_no_command_or_environment_is_saved():
    container = {"command": ["SECRET"], "env": [{"name": "TOKEN", "value": "SECRET"}]}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "SECRET"}
    like = objects.pod("trainer", container=container, annotations=applied)
    trial = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Trial", "metadata": {"name": "t"}}
    elastic = objects.job("j", 1, like, annotations={"muster.dev/max-replicas": "2"})
    state = State(workloads={"w": workload("w", status={"message": "SECRET failed"})})
    for manifest in (like, elastic, {**trial, "spec": {"runSpec": like}}):
        kind, record = read_object(manifest)
        state.table(kind)[record.key] = record

    contents = saved(state)

    assert b"trainer" in contents
    assert b"SECRET" not in contents


def test_a_snapshot_that_an_editor_saved_again_is_the_same(tmp_path):
    state = State(nodes={"n": node("n")})
    text = json.dumps(json.loads(saved(state)), indent="\t").replace("\n", "\r\n")
    (tmp_path / "s.json").write_text(text, encoding="utf-8-sig")

    assert read_snapshot(tmp_path / "s.json").state == state


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is not a snapshot"),
        (b"\xff\xfe", "is not a snapshot"),
        (b'{"format": "other", "version": 1}', "its format is not muster.dev/snapshot"),
        (b'{"format": "muster.dev/snapshot", "version": 2}', "version 2; this Muster reads 1"),
        (saved(State())[:-9], "truncated"),
        (saved(State()).replace(b'"gangs"', b'"gongs"'), "unknown field `gongs`"),
    ],
    ids=["empty", "binary", "other format", "later version", "cut off", "bad settings"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, contents, cause):
    (tmp_path / "s.json").write_bytes(contents)

    with pytest.raises(MusterError, match=cause):
        read_snapshot(tmp_path / "s.json")

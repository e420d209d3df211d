"""The watcher's stream and a consumer's mirror of it, without a bus between them."""

import random

import msgspec
import pytest

from services.watcher.core import ledger as ledger_module
from services.watcher.core.ledger import SNAPSHOT_KEPT_SECONDS, Ledger, Source, Stream
from shared.bus.mirror import Mirror
from shared.messages.state import Heartbeat
from shared.model.kinds import Kind
from shared.model.node import Node

NODES = Source(Kind.NODES, "v1", "Node")


def encoded(name, **fields):
    return msgspec.Raw(msgspec.json.encode(Node(name=name, **fields)))


@pytest.fixture
def ledger(monkeypatch):
    monkeypatch.setattr(ledger_module, "MESSAGE_BYTES", 60)
    ledger = Ledger()
    ledger.stream = Stream(ledger, "first")
    return ledger


def read_whole(stream, number, start=0):
    records = []
    while start is not None:
        chunk, start = stream.read_snapshot(Kind.NODES, number, start, now=0)
        records += chunk
    return records


def test_an_equal_record_and_an_unknown_removal_send_nothing(ledger):
    ledger.put(NODES, "a", encoded("a"))
    ledger.stream.cut_batches(0)
    assert not ledger.put(NODES, "a", encoded("a"))
    assert not ledger.put(NODES, "b", None)
    assert ledger.stream.cut_batches(0) == []


def test_a_last_state_is_seen_before_the_removal_in_one_batch(ledger):
    mirror, seen = Mirror([Kind.NODES]), []
    mirror.apply_heartbeat(Heartbeat(position=ledger.stream.position))
    mirror.apply_snapshot(Kind.NODES, "first", 0, {})
    mirror.listeners.append(lambda kind, old, new: seen.append(new))
    ledger.put(NODES, "a", encoded("a"))
    ledger.put(NODES, "a", encoded("a", terminating=True))
    ledger.put(NODES, "a", None)
    (batch,) = ledger.stream.cut_batches(0)
    mirror.apply_batch(batch)
    assert seen == [Node(name="a", terminating=True), None]
    assert ledger.stream.position.batches == {Kind.NODES: 1}


def test_a_list_sends_its_differences_with_removals_last(ledger):
    ledger.replace(NODES, {name: encoded(name) for name in "abc"})
    ledger.stream.cut_batches(0)
    ledger.replace(NODES, {name: encoded(name) for name in "bcdefghij"})
    batches = ledger.stream.cut_batches(0)
    assert [batch.number for batch in batches] == [2, 3]
    assert [each for batch in batches for each in batch.changed] == list(map(encoded, "defghij"))
    assert [batch.removed for batch in batches] == [(), ("a",)]


def test_a_list_of_one_source_leaves_the_others_of_its_kind(ledger):
    other = NODES._replace(object_kind="Other")
    ledger.put(other, "a", encoded("a"))
    ledger.replace(NODES, {})
    assert ledger.records(Kind.NODES) == [encoded("a")]


def test_a_record_larger_than_a_message_travels_alone(ledger):
    ledger.replace(NODES, {"a": encoded("a", problem="x" * 100), "b": encoded("b")})
    assert [len(batch.changed) for batch in ledger.stream.cut_batches(0)] == [1, 1]


def test_a_snapshot_stays_as_it_was_until_nobody_reads_it(ledger):
    stream = ledger.stream
    ledger.replace(NODES, {name: encoded(name) for name in "abcdefgh"})
    number = stream.begin_snapshot(Kind.NODES, now=0)
    ledger.replace(NODES, {})
    stream.drop_unread_snapshots(SNAPSHOT_KEPT_SECONDS - 1)
    assert read_whole(stream, number) == list(map(encoded, "abcdefgh"))
    stream.drop_unread_snapshots(SNAPSHOT_KEPT_SECONDS)
    assert stream.read_snapshot(Kind.NODES, number, 0, now=0) is None


@pytest.mark.parametrize("seed", range(30))
def test_a_mirror_that_calls_itself_complete_is_right_whatever_was_lost(ledger, seed):
    rng = random.Random(seed)
    mirror, heard, loading, checks = Mirror([Kind.NODES]), {}, None, 0

    def listen(_kind, old, new):
        assert heard.pop((old or new).name, None) == old
        if new:
            heard[new.name] = new

    mirror.listeners.append(listen)
    for step in range(300):
        stream = ledger.stream
        for name in rng.choices("abcdefgh", k=rng.randrange(4)):
            record = encoded(name, uid=rng.choice("12"), cordoned=rng.random() < 0.5)
            ledger.put(NODES, name, None if rng.random() < 0.3 else record)
        if loading and rng.random() < 0.5:
            mirror.apply_snapshot(Kind.NODES, *loading)
            loading = None
        elif not loading and mirror.stale_kinds():
            mirror.begin_snapshot(Kind.NODES)
            number = stream.begin_snapshot(Kind.NODES, now=0)
            records = mirror.decode(Kind.NODES, read_whole(stream, number))
            loading = stream.position.epoch, number, records
        for batch in stream.cut_batches(0):
            if rng.random() < 0.9:
                mirror.apply_batch(batch)
        if rng.random() < 0.03:
            stream = ledger.stream = Stream(ledger, f"epoch {step}")
        mirror.apply_heartbeat(Heartbeat(position=stream.position))
        mirror.expire_late_batches()
        if mirror.complete:
            checks += 1
            assert mirror.state.nodes == mirror.decode(Kind.NODES, ledger.records(Kind.NODES))
            assert heard == mirror.state.nodes
    assert checks > 50

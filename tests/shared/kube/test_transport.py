"""Credentials, and replies that a real API server cannot be made to give on demand."""

import asyncio
import json
import sys
import time

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shared.errors import MusterError
from shared.kube import Fault, Kube, KubeError, WriteRefused, credentials, transport, watch
from shared.kube.credentials import load_credentials
from shared.kube.watch import Watch


def write_kubeconfig(path, server, **user):
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user or {"token": "first"}}],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


class Scripted:
    """Gives each request the next of `replies`: a response, or a function that makes one."""

    def __init__(self):
        self.replies = []
        self.requests = []

    async def __call__(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        return reply if isinstance(reply, web.StreamResponse) else await reply(request)


@pytest.fixture
async def server(tmp_path):
    scripted = Scripted()
    async with RawTestServer(scripted, handler_cancellation=True) as listening:
        scripted.url = str(listening.make_url(""))
        scripted.kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", scripted.url)
        yield scripted


@pytest.fixture
async def http(server):
    async with Kube.connect(server.kubeconfig) as kube:
        yield kube.transport


async def hang(_request):
    await asyncio.Future()


async def hang_up(request):
    request.transport.abort()
    return web.Response()


def events(*pairs):
    lines = (json.dumps({"type": kind, "object": body}) + "\n" for kind, body in pairs)
    return web.Response(text="".join(lines))


def at(version):
    return {"metadata": {"resourceVersion": str(version)}}


async def test_a_throttled_write_is_sent_again(server, http):
    server.replies = [web.Response(status=429), web.Response(text="done")]
    assert await http.write("POST", "/x", {}) == b"done"


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
@pytest.mark.parametrize("reply", [hang, hang_up, 500, 504])
async def test_a_write_that_may_have_landed_is_ambiguous(server, http, monkeypatch, method, reply):
    monkeypatch.setattr(transport, "WRITE_TIMEOUT", 0.1 if reply is hang else 30)
    failure = web.Response(status=reply, text="<html>") if isinstance(reply, int) else reply
    server.replies = [web.Response(), failure, web.Response(status=409)]
    await http.read("/warm")  # aiohttp sends some requests again if a reused connection closes.
    before = time.monotonic()
    with pytest.raises(KubeError) as error:
        await http.write(method, "/x", {})
    assert error.value.fault is Fault.AMBIGUOUS
    assert http.unanswered_write_lands_by > before


async def test_one_request_tells_which_groups_are_absent_unless_it_fails(server):
    groups = {"groups": [{"versions": [{"groupVersion": "batch/v1"}]}]}
    server.replies += [web.Response(status=500), web.json_response(groups)]
    async with Kube.connect(server.kubeconfig) as kube:
        assert not await kube.lacks("ray.io/v1")
        versions = ("ray.io/v1", "batch/v2", "batch/v1", "v1")
        assert [await kube.lacks(each) for each in versions] == [True, True, False, False]
    assert [request.path for request in server.requests] == ["/apis", "/apis"]


async def test_a_path_in_the_servers_address_is_kept(server, tmp_path):
    server.replies.append(web.json_response({}))
    async with Kube.connect(write_kubeconfig(tmp_path / "k", f"{server.url}/clusters/a")) as kube:
        await kube.transport.read("/api/v1/a%20b", {"labelSelector": "x=y z"})
    assert server.requests[0].raw_path == "/clusters/a/api/v1/a%20b?labelSelector=x%3Dy+z"


async def test_the_guard_is_asked_before_every_attempt(server):
    def guard():
        if server.requests:
            raise WriteRefused("the term is over")

    server.replies = [web.Response(status=429)]
    async with Kube.connect(server.kubeconfig, guard=guard) as kube:
        with pytest.raises(WriteRefused):
            await kube.transport.write("POST", "/x", {})
    assert len(server.requests) == 1


async def test_a_watch_resumes_from_its_bookmark_and_reports_expiry(server, http):
    server.replies = [
        events(("ADDED", at(9)), ("BOOKMARK", at(12))),
        events(("DELETED", at(13)), ("ERROR", {"code": 410, "message": "too old"})),
    ]
    following, seen = Watch(http, "/x", "5"), []

    async def follow():
        async for some in following.follow(30):
            seen.extend(event.type for event in some)

    await follow()
    with pytest.raises(KubeError, match="too old") as error:
        await follow()
    assert (seen, error.value.status) == (["ADDED", "DELETED"], 410)
    assert [request.query["resourceVersion"] for request in server.requests] == ["5", "12"]
    assert following.has_reached("9")
    assert not following.has_reached("100")


@pytest.mark.parametrize("reply", [hang, "garbled"])
async def test_a_silent_or_garbled_watch_can_be_retried(server, http, monkeypatch, reply):
    monkeypatch.setattr(watch, "SILENCE_GRACE", 0.2)
    server.replies = [hang if reply is hang else web.Response(text="<html>\n")]
    with pytest.raises(KubeError) as error:
        _ = [some async for some in Watch(http, "/x", "5").follow(0)]
    assert error.value.fault is Fault.RETRYABLE


async def test_a_new_token_is_picked_up_and_a_spoilt_file_is_not(
    server, http, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    server.replies = [web.Response() for _ in range(3)]
    await http.read("/x")
    write_kubeconfig(tmp_path / "kubeconfig", server.url, token="second")
    await http.read("/x")
    (tmp_path / "kubeconfig").write_text("{")
    await http.read("/x")
    tokens = [request.headers["Authorization"] for request in server.requests]
    assert tokens == ["Bearer first", "Bearer second", "Bearer second"]


def plugin(code):
    version = "client.authentication.k8s.io/v1beta1"
    return {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}


async def test_a_credential_plugin_gives_its_token_or_its_failure(server, tmp_path):
    answer = {**plugin(""), "kind": "ExecCredential", "status": {"token": "made"}}
    works = plugin(f"print({json.dumps(answer)!r})")
    loaded = await load_credentials(write_kubeconfig(tmp_path / "a", server.url, exec=works))
    assert loaded.headers == {"Authorization": "Bearer made"}
    fails = plugin("exit('log in first')")
    with pytest.raises(MusterError, match=r"plugin failed.*log in first"):
        await load_credentials(write_kubeconfig(tmp_path / "b", server.url, exec=fails))


@pytest.mark.parametrize("text", ["", "{", "- a", "plain", "current-context: none", "\0"])
async def test_a_malformed_kubeconfig_is_named_in_one_line(tmp_path, text):
    path = tmp_path / "kubeconfig"
    path.write_text(text)
    with pytest.raises(MusterError, match=rf"\Acannot use the kubeconfig {path}: [^\n]+\Z"):
        await load_credentials(str(path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"contexts": [{"name": "only", "context": {"cluster": "c"}}]}, "only names no user"),
        ({"users": None}, "no credentials for u"),
        ({"users": [{"name": "other", "user": {"token": "t"}}]}, "no credentials for u"),
    ],
)
async def test_only_an_https_server_needs_a_user(tmp_path, change, cause):
    def kubeconfig(server):
        write_kubeconfig(path := tmp_path / "kubeconfig", server)
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | change))
        return str(path)

    with pytest.raises(MusterError, match=cause):
        await load_credentials(kubeconfig("https://127.0.0.1:1"))
    assert (await load_credentials(kubeconfig("http://127.0.0.1:1"))).headers == {}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
async def test_inline_certificates_can_be_read_again(control_plane, tmp_path, encoding, newline):
    path = tmp_path / "kubeconfig"
    path.write_text(control_plane.kubeconfig.read_text(), encoding, newline=newline)
    first, second = await load_credentials(str(path)), await load_credentials(str(path))
    assert first.certificates == second.certificates != ()


async def test_each_watched_path_keeps_a_connection_of_its_own(server, http):
    peers = {}

    async def note_peer(request):
        peers.setdefault(request.path, set()).add(request.transport.get_extra_info("peername"))
        return events()

    server.replies = [note_peer] * 6
    for _ in range(2):
        await http.read("/listed")
        for path in ("/pods", "/nodes"):
            async for _events in Watch(http, path, "1").follow(1):
                pass
    assert [len(each) for each in peers.values()] == [1, 1, 1]
    assert len(set.union(*peers.values())) == 3

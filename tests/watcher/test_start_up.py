"""What stops the watcher from starting is said in one line."""

import pytest

from shared.processes import free_port


@pytest.fixture
def refusal(start_muster):
    def start(**options):
        process = start_muster("watcher", wait=False, **options)
        assert process.wait(60) not in (None, 0)
        [line] = process.output().splitlines()
        return line

    return start


def test_a_missing_kubeconfig(refusal, tmp_path):
    assert f"{tmp_path}/none does not exist" in refusal(kubeconfig=tmp_path / "none")


def test_an_unreachable_server(refusal, control_plane, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", server=server)
    assert f"cannot reach the API server at {server}" in refusal(kubeconfig=kubeconfig)


def test_a_missing_permission(refusal, control_plane, kube, tmp_path):
    kube.add({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "powerless"}})
    grant = kube.request("POST", kube.path("serviceaccounts", "powerless") + "/token", {"spec": {}})
    token = grant["status"]["token"]
    line = refusal(kubeconfig=control_plane.write_kubeconfig(tmp_path / "kubeconfig", token=token))
    assert "lacks a permission" in line
    assert 'powerless" cannot list resource' in line

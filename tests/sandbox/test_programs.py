import pytest

from services.sandbox import programs
from shared.errors import MusterError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "cache_directory", lambda: tmp_path)


def test_an_interrupted_fetch_starts_afresh_and_a_finished_one_is_kept(monkeypatch):
    attempts = []

    def fetch(_packages, prefix):
        attempts.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        if len(attempts) == 1:
            raise KeyboardInterrupt
        (prefix / "bin" / "etcd").touch()

    monkeypatch.setattr(programs, "_fetch_from_conda_forge", fetch)
    with pytest.raises(KeyboardInterrupt):
        programs.program("etcd")
    assert programs.program("etcd").exists()
    assert programs.program("kubectl").parent == programs.program("etcd").parent
    assert len(attempts) == 2


def test_without_apt_the_user_is_told_how_to_get_nats(monkeypatch):
    monkeypatch.setattr(programs.shutil, "which", lambda *_, **__: None)
    with pytest.raises(MusterError, match="brew install nats-server"):
        programs.program("nats-server")


def test_a_cache_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(programs, "cache_directory", lambda: tmp_path / "file" / "muster")
    with pytest.raises(MusterError, match="file/muster"):
        programs.program("etcd")

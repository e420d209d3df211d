"""Reads files of Kubernetes manifests, as `kubectl apply -f` takes them."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import yaml

from shared.errors import MusterError

MAX_FILE_BYTES = 4 << 20
# Aliases let a small file stand for a vast one.
MAX_VALUES = 500_000
MAX_DEPTH = 64


def read_manifests(file: BinaryIO) -> list[dict[str, Any]]:
    """The objects of a YAML or JSON file, with those of its `List`s."""
    data = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"a file may have at most {MAX_FILE_BYTES >> 20} MiB")
        documents = [each for each in _parse(data) if each is not None]
        _check_size(documents)
        manifests = list(_objects(msgspec.to_builtins(documents, str_keys=True)))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise MusterError(f"{file.name}{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise MusterError(f"{file.name}: {' '.join(str(error).split())}") from error
    if not manifests:
        raise MusterError(f"{file.name} holds no manifest")
    return manifests


def _parse(data: bytes) -> list[Any]:
    try:
        return [msgspec.json.decode(data)]  # JSON may be indented with tabs, which YAML refuses.
    except ValueError:
        return list(yaml.safe_load_all(data))


def _check_size(documents: list[Any]) -> None:
    level, values = documents, 0
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                inner += value.values() if isinstance(value, dict) else value
            if values + len(inner) > MAX_VALUES:
                raise ValueError(f"a file may hold at most {MAX_VALUES:,} values")
        if not inner:
            return
        level, values = inner, values + len(inner)
    raise ValueError(f"a manifest may be nested at most {MAX_DEPTH} deep")


def _objects(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict):
            raise ValueError(f"document {number} is not a Kubernetes object")
        if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document

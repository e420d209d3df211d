"""A replica's name in a Lease, and what a replica on the same host can learn from it."""

import hashlib
import os
import secrets
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path


def replica_name() -> str:
    return f"{socket.gethostname()}_{_process_table()}_{os.getpid()}_{secrets.token_hex(3)}"


def shares_our_clock(replica: str) -> bool:
    return replica.rsplit("_", 3)[0] == socket.gethostname()


def is_known_dead(replica: str) -> bool:
    """True only for a process that would be visible from here, and is not."""
    prefix = f"{socket.gethostname()}_{_process_table()}_"
    if not replica.startswith(prefix):
        return False
    try:
        os.kill(int(replica.removeprefix(prefix).partition("_")[0]), 0)
    except ProcessLookupError:
        return True
    except (OSError, ValueError, OverflowError):
        pass
    return False


@cache
def _process_table() -> str:
    """Containers may share a host name and still not see each other's processes."""
    facts = ""
    with suppress(OSError):  # Only Linux has these, and only Linux has process namespaces.
        facts += str(Path("/proc/self/ns/pid").readlink())
        facts += Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(facts.encode()).hexdigest()[:8]

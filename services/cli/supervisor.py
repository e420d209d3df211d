"""Keeps processes running until it is told to stop, or one of them cannot start at all."""

import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass

import click

from shared.processes import Process

_LONGEST_PAUSE = 5.0
_HEALTHY_AFTER = 10.0
_GRACE = 15.0


@dataclass
class _Child:
    process: Process
    started_at: float = 0.0
    restart_at: float | None = None
    pause: float = 0.0
    restarted: bool = False

    def start(self) -> None:
        self.process.start()
        self.started_at, self.restart_at = time.monotonic(), None

    def restart_when_due(self) -> None:
        """A child that has ended is started again at once, but ever later if it keeps ending."""
        now = time.monotonic()
        if self.restart_at is None:
            if now - self.started_at > _HEALTHY_AFTER:
                self.pause = 0.0
            self.restart_at = now + self.pause
            self.pause = min(self.pause * 2 + 0.25, _LONGEST_PAUSE)
            name, code = self.process.name, self.process.exit_code
            click.echo(f"{name} ended with code {code}; starting it again", err=True)
        if now >= self.restart_at:
            self.restarted = True
            self.start()


def supervise(services: Sequence[Process], bus: Process | None) -> Process | None:
    """Run until SIGINT or SIGTERM. Returns the service that found its configuration wrong, if any.

    That counts only on a service's first run. Later, the cause may well pass: the API server may
    be restarting too.
    """
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))

    children = [_Child(process) for process in (bus, *services) if process]
    try:
        for child in children:
            child.start()
        while not signals:
            for child in children:
                if child.process.running:
                    continue
                if child.process.exit_code == os.EX_CONFIG and not child.restarted:
                    return child.process
                child.restart_when_due()
            time.sleep(0.1)
        return None
    finally:
        _stop_together(services)
        if bus:
            bus.kill()  # Last, because the services finish their work over it.


def _stop_together(processes: Sequence[Process]) -> None:
    deadline = time.monotonic() + _GRACE
    for process in processes:
        process.send(signal.SIGTERM)
    for process in processes:
        process.wait(max(0, deadline - time.monotonic()))
        process.kill()

"""What every service runs in: connections, the view, the Lease, probes and a clean stop."""

from shared.runtime.process import run
from shared.runtime.service import Context, Options, Service

__all__ = ["Context", "Options", "Service", "run"]

"""What every service runs in: connections, the view, the Lease, probes and a clean stop."""

from shared.runtime.process import EXIT_CRASH, EXIT_FATAL, run
from shared.runtime.service import Context, Options, Service

__all__ = ["EXIT_CRASH", "EXIT_FATAL", "Context", "Options", "Service", "run"]

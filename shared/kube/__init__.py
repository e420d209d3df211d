"""Access to the Kubernetes API."""

from shared.kube.client import Kube
from shared.kube.discovery import Resource
from shared.kube.errors import Conflict, Fault, Forbidden, KubeError, NotFound, WriteRefused
from shared.kube.events import EventRecorder

__all__ = [
    "Conflict",
    "EventRecorder",
    "Fault",
    "Forbidden",
    "Kube",
    "KubeError",
    "NotFound",
    "Resource",
    "WriteRefused",
]

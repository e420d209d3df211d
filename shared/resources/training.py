"""PaddlePaddle's TrainingJob, whose field names mix three spellings."""

from typing import Any

from msgspec import Struct, field

from shared.resources.crds import Column, CustomResource


class Fields(Struct, kw_only=True, frozen=True):
    pass


class Resources(Fields, frozen=True):
    # Quantities of any type: manifests write half a CPU as 0.5 as well as 500m.
    requests: dict[str, Any] = {}
    limits: dict[str, Any] = {}


class Role(Fields, frozen=True):
    min_instance: int = field(default=0, name="min-instance")
    max_instance: int = field(default=0, name="max-instance")
    resources: Resources = Resources()


class Trainer(Role, frozen=True):
    entrypoint: str = ""
    workspace: str = ""


class Master(Fields, frozen=True):
    etcd_endpoint: str = field(default="", name="etcd-endpoint")
    resources: Resources = Resources()


class TrainingJobSpec(Fields, frozen=True):
    """A master, parameter servers and trainers. An empty or zero field takes its default."""

    image: str = ""
    port: int = 0
    ports_num: int = 0
    ports_num_for_sparse: int = 0
    fault_tolerant: bool = False
    passes: int = 0
    host_network: bool = False
    volumes: tuple[dict[str, Any], ...] = ()
    volume_mounts: tuple[dict[str, Any], ...] = field(default=(), name="VolumeMounts")
    trainer: Trainer = Trainer()
    pserver: Role = Role()
    master: Master = Master()


class TrainingJobStatus(Fields, frozen=True):
    state: str = ""
    reason: str = ""
    message: str = ""
    trainers: int = 0


RESOURCES = (
    CustomResource(
        group="paddlepaddle.org",
        version="v1",
        kind="TrainingJob",
        plural="trainingjobs",
        spec=TrainingJobSpec,
        status=TrainingJobStatus,
        short_names=("tj",),
        columns=(
            Column("State", ".status.state"),
            Column("Trainers", ".status.trainers", "integer"),
            Column("Min", ".spec.trainer.min-instance", "integer"),
            Column("Max", ".spec.trainer.max-instance", "integer"),
            Column("Message", ".status.message", priority=1),
            Column("Age", ".metadata.creationTimestamp", "date"),
        ),
    ),
)

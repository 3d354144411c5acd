"""Suiting the Trainer's settings to the machine, and to the cluster that started the process."""

import os
import re

from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lit_cs._util.per_device import has_float64
from lit_cs.errors import require, warn


class _Slurm(SLURMEnvironment):
    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning would refuse `sbatch -n 8` to one process too. `check_processes` does so only to several."""


def with_cluster(plugins: list[object]) -> list[object]:
    is_chosen = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins) or TorchElasticEnvironment.detect()
    return [*plugins, _Slurm()] if not is_chosen and SLURMEnvironment.detect() else plugins


def accelerator_for(settings: Namespace) -> object:
    """On a Mac, `auto` would take the GPU for float64 too."""
    is_float64 = str(settings.precision).startswith("64")
    if is_float64 and settings.accelerator == "auto" and MPSAccelerator.is_available():
        return "cpu"
    return settings.accelerator


def check_precision(trainer: Trainer) -> None:
    device = trainer.strategy.root_device
    require(
        has_float64(device) or trainer.precision != "64-true",
        f"{device.type} has no float64: give --trainer.precision 32, or --trainer.accelerator cpu",
    )


def check_processes(trainer: Trainer, strategy_name: str) -> None:
    strategy = trainer.strategy
    forks = re.search("spawn|fork|notebook", strategy_name)
    require(
        isinstance(strategy, SingleDeviceStrategy) or (type(strategy) is DDPStrategy and not forks),
        "for several devices, use --trainer.strategy ddp",
    )
    started = int(os.environ.get("WORLD_SIZE", trainer.world_size))
    wanted = trainer.num_devices * trainer.num_nodes
    require(
        started == wanted,
        f"{started} processes were started, but --trainer.devices times --trainer.num_nodes is {wanted}. "
        "Under SLURM, --ntasks-per-node must be the number of devices",
    )
    if started > 1 and isinstance(_cluster_of(trainer), SLURMEnvironment):
        require(
            os.environ.get("SLURM_NTASKS_PER_NODE") == str(trainer.num_devices),
            f"with --trainer.devices {trainer.num_devices}, give SLURM --ntasks-per-node={trainer.num_devices}",
        )
    if started == 1 and (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1:
        warn(f"each of srun's {tasks} tasks runs alone. To share one run among them, give --trainer.devices")


def is_started_together(trainer: Trainer) -> bool:
    """Whether other processes are already running, as under srun or torchrun."""
    cluster = _cluster_of(trainer)
    return trainer.world_size > 1 and cluster is not None and cluster.creates_processes_externally


def _cluster_of(trainer: Trainer) -> ClusterEnvironment | None:
    return getattr(trainer.strategy, "cluster_environment", None)

"""Gives each job its devices. Jobs on one machine take turns, by file locks that a kill releases."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import Timeout

from trp_lightning.errors import InputError, require_count, validated
from trp_lightning.files import create_file_lock

TRAINING_EVALUATORS = ("train", "function", "lightning")  # the others only look labels up
OUR_GPUS = "TRP_SWEEP_GPUS"
POLL_SECONDS = 0.1


@validated("trainer")
class TrainerSettings:
    accelerator: Literal["auto", "cpu", "gpu"]
    devices: Any
    ddp: bool


@contextmanager
def placed(config: dict[str, Any], shared: Path | None) -> Iterator[dict[str, Any]]:
    """The config with its devices settled, as ``placed``.

    ``shared`` is the sweep's folder if its jobs share a machine. A user's own code that was given no
    devices, or that runs on a cluster, finds its own.
    """
    trainer = TrainerSettings(**config["trainer"])
    evaluator = config["evaluator"]
    chosen = config["chosen"]
    is_free = "devices" not in evaluator and (trainer.accelerator, trainer.devices, shared) == (
        "auto",
        "auto",
        None,
    )
    if (
        chosen["evaluator"] not in TRAINING_EVALUATORS
        or is_free
        or chosen.get("engine", "joblib") != "joblib"
    ):
        yield config
        return
    wanted = evaluator.get("devices", trainer.devices)
    workers = config.get("workers")
    with _devices(trainer.accelerator, wanted, shared) as devices:
        if "devices" in evaluator:
            config = config | {"evaluator": evaluator | {"devices": devices}}
        elif wanted == "auto" and not (workers or shared):  # its one process may use them all
            devices = devices if devices == ["cpu"] else []
        yield config | {"placed": devices}


@contextmanager
def _devices(accelerator: str, wanted: Any, shared: Path | None) -> Iterator[list[str]]:
    import torch

    from trp_lightning.training.devices import MAX_DEVICES, count_gpus, get_devices

    if accelerator == "cpu" and (wanted == "auto" or isinstance(wanted, int)):
        count = 1 if wanted == "auto" else wanted
        require_count("trainer.devices", count, least=1, most=MAX_DEVICES)
        wanted = ["cpu"] * count
    devices = [str(device) for device in get_devices(1 if shared and wanted == "auto" else wanted)]
    gpus = sorted(set(devices) - {"cpu"})
    if accelerator == "gpu" and not gpus:
        raise InputError("trainer=gpu found no GPU to train on. Use trainer=cpu, or a CUDA build of PyTorch.")
    if accelerator == "cpu" and gpus:
        raise InputError(f"trainer=cpu cannot use {', '.join(gpus)}. Leave out one of the two.")
    if not (shared and gpus) or gpus == ["mps"]:
        yield devices
        return
    any_will_do = wanted == "auto" or isinstance(wanted, int)
    choices = [f"cuda:{index}" for index in range(count_gpus())] if any_will_do else gpus
    with claim(shared / ".gpus", choices, len(gpus)) as held:
        try:
            yield held if any_will_do else devices
        finally:
            torch.cuda.empty_cache()  # this process may live on, and take another GPU next


@contextmanager
def claim(folder: Path, names: Sequence[str], count: int) -> Iterator[list[str]]:
    """Wait until ``count`` of the ``names`` are free, and hold them."""
    folder.mkdir(parents=True, exist_ok=True)
    held: list[str] = []
    with ExitStack() as locks:
        # One job gathers at a time, so that two never wait with half of what each needs.
        with create_file_lock(folder / "queue.lock"):
            while len(held) < count:
                for name in names:
                    if name not in held and len(held) < count:
                        with suppress(Timeout):
                            locks.enter_context(
                                create_file_lock(folder / f"{name.replace(':', '')}.lock", timeout=0)
                            )
                            held.append(name)
                if len(held) < count:
                    time.sleep(POLL_SECONDS)
        yield held


def remember_gpus() -> None:
    """Call before a sweep's jobs start: ``submitit_local`` shows them GPUs 0 to n - 1, ours or not."""
    os.environ[OUR_GPUS] = os.environ.get("CUDA_VISIBLE_DEVICES", "all")


def restore_gpus() -> None:
    """In such a job, before torch is imported: see as many GPUs as it was given, but of the sweep's own."""
    ours, given = os.environ.get(OUR_GPUS, "all"), os.environ.get("CUDA_VISIBLE_DEVICES")
    if ours != "all" and given:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ours.split(",")[: len(given.split(","))])


@contextmanager
def cores(sweep: Path, threads: int) -> Iterator[None]:
    """Wait for ``threads`` free cores, and keep to them. Enter this before torch is imported."""
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    from joblib import cpu_count  # it knows a container's limit, and loads NumPy, which reads the line above

    with claim(sweep / ".cores", [str(slot) for slot in range(max(1, cpu_count() // threads))], 1):
        yield

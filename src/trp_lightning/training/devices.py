"""Which devices train, and which speed-ups pay on them."""

import os
import re
import shutil
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from trp_lightning.errors import InputError
from trp_lightning.training.recipe import Recipe

type Devices = str | int | Sequence[str]

MAX_DEVICES = 256
STEPS_WORTH_COMPILING = 10_000  # compiling a full-size network takes minutes


def get_devices(devices: Devices) -> list[torch.device]:
    """``"auto"`` is every GPU, or else the CPU. A number counts GPUs, or else CPU processes."""
    if devices in ("auto", 1) and torch.backends.mps.is_available():
        return [torch.device("mps")]
    gpus = count_gpus()
    wanted = max(gpus, 1) if devices == "auto" else devices
    if isinstance(wanted, int):
        wanted = [f"cuda:{index}" if gpus else "cpu" for index in range(min(wanted, MAX_DEVICES + 1))]
    names = list(wanted) if isinstance(wanted, Sequence) and not isinstance(wanted, str) else [wanted]
    if not (
        0 < len(names) <= MAX_DEVICES
        and all(re.fullmatch(r"cpu|mps|cuda(:[0-9]{1,2})?", str(n)) for n in names)
    ):
        raise InputError(
            f"devices is {devices!r}. Give auto, 1 to {MAX_DEVICES}, or a list like [cuda:0, cuda:1]."
        )
    found = [torch.device("cuda:0" if name == "cuda" else name) for name in names]
    for device in found:
        if device.type == "cuda" and device.index >= gpus:
            raise InputError(f"There is no device {device}: PyTorch sees {gpus} GPUs. Use devices=auto.")
        if device.type == "mps" and not torch.backends.mps.is_available():
            raise InputError("There is no device mps: PyTorch sees no Apple GPU. Use devices=auto.")
    return found


def count_gpus() -> int:
    """Of CUDA. ``device_count`` alone also counts those whose driver is too old to use."""
    count = torch.cuda.device_count()
    return count if count and torch.cuda.is_available() else 0


def visible_alone(device: torch.device) -> dict[str, str]:
    """Return the environment of a process that sees only this one of our GPUs, or none."""
    environment = {"CUDA_VISIBLE_DEVICES": _select_visible_gpu("CUDA_VISIBLE_DEVICES", device)}
    if "HIP_VISIBLE_DEVICES" in os.environ:  # on ROCm it overrides the other
        environment["HIP_VISIBLE_DEVICES"] = _select_visible_gpu("HIP_VISIBLE_DEVICES", device)
    return environment


def _select_visible_gpu(variable: str, device: torch.device) -> str:
    if device.type != "cuda":
        return ""
    if not os.environ.get(variable):
        return str(device.index)
    identifiers = os.environ[variable].split(",")
    return identifiers[device.index].strip() if device.index < len(identifiers) else ""


class Speed(NamedTuple):
    precision: Any  # one of Lightning's names
    channels_last: bool
    compile: bool


def speed_settings(recipe: Recipe, device: torch.device, steps: int, built_in: bool) -> Speed:
    """The recipe's settings, with ``auto`` decided for this device and length of training.

    A user's network keeps its layout and is not compiled unless the recipe asks: either can break its code.
    """
    auto = Speed("32-true", channels_last=built_in and device.type == "cpu", compile=False)
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]  # tensor cores from 7, bfloat16 from 8
        precision = "bf16-mixed" if generation >= 8 else "16-mixed" if generation == 7 else "32-true"
        compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")  # as Triton looks
        has_tools = (
            find_spec("triton") and compiler and Path(sysconfig.get_path("include"), "Python.h").exists()
        )
        can_compile = bool(built_in and generation >= 7 and has_tools)
        auto = Speed(precision, built_in and generation >= 7, can_compile and steps >= STEPS_WORTH_COMPILING)
    chosen = {name: getattr(recipe, name) for name in Speed._fields}
    return auto._replace(**{name: value for name, value in chosen.items() if value != "auto"})

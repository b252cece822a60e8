"""Builds a network where we want it, whatever its own code says: without memory, or on the CPU."""

import copy
import random
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trp_lightning.errors import InputError
from trp_lightning.memory import get_total_memory
from trp_lightning.runtime import reproducible

BYTES_PER_PARAMETER = 32  # while scoring: weights and gradients, in float32 and in float64
MAX_PARAMETERS = get_total_memory() // BYTES_PER_PARAMETER
SMALL = 4096  # elements of a tensor that costs nothing to allocate
KEEPS_TENSORS = (
    "build seems to keep a module or a tensor from a call that only asked for shapes. "
    "Make that outside build, or in a function with functools.cache, and start Python again."
)

_MOVES = {Tensor.to, Tensor.cuda, Tensor.cpu}
_SIZED = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye}
_FACTORIES = {*_SIZED, torch.randint, torch.randperm, torch.arange, torch.linspace, torch.tensor}
_INITIALISERS = {
    "uniform_",
    "normal_",
    "kaiming_uniform_",
    "constant_",
    "fill_",
    "zero_",
    "erfinv_",
    "clamp_",
}


@contextmanager
def isolated() -> Iterator[None]:
    """``reproducible``, with Python's and NumPy's generators seeded too, since a user's code may use them."""
    with isolate_rng(include_cuda=False), reproducible(seed=0):
        random.seed(0)
        np.random.seed(0)
        yield


class Placement(TorchFunctionMode):
    """Makes new tensors on one device, "meta" or "cpu", and ignores moves to any other.

    With ``real_if_small``, small tensors other than weights stay real on "meta", so that code can read them.
    """

    def __init__(self, device: str, real_if_small: bool = False) -> None:
        super().__init__()
        self.device, self.real_if_small = device, real_if_small
        self.allocated, self.redirected = 0, False
        self.made: set[int] = set()  # the addresses of real tensors

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, on_meta = kwargs or {}, self.device == "meta"
        if (func in _MOVES or func in _FACTORIES) and _is_being_cached():
            return func(*args, **kwargs)
        if func in _MOVES:
            self.redirected = True
            options = (getattr(arg, "dtype", arg) for arg in (*args[1:], *kwargs.values()))
            dtype = next((option for option in options if isinstance(option, torch.dtype)), None)
            return args[0].to(None if on_meta else self.device, dtype, copy=kwargs.get("copy", False))
        if on_meta and getattr(func, "__name__", "") in _INITIALISERS:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta:  # these are slow on meta, and do nothing there
                return tensor
        if func not in _FACTORIES and kwargs.get("device") is None:
            return func(*args, **kwargs)
        self.redirected |= str(kwargs.get("device") or self.device) != self.device
        if on_meta or func in _SIZED:
            shaped = func(*args, **kwargs | {"device": "meta"})
            if on_meta and not (self.real_if_small and func is not torch.empty and shaped.numel() <= SMALL):
                return shaped
            self.allocated += shaped.numel()
            if self.allocated > MAX_PARAMETERS:
                raise MemoryError(f"over {MAX_PARAMETERS:,} parameters do not fit in this machine's memory")
        made = func(*args, **kwargs | {"device": "cpu"})
        if func in _SIZED:
            self.made.add(made.data_ptr())
        return made


def _is_being_cached() -> bool:
    """Whether a function of the user's with ``functools.cache`` is running, whose result must be real."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if frame.f_globals.get("__name__", "").startswith("trp_lightning."):
            break
        if hasattr(frame.f_globals.get(frame.f_code.co_name), "cache_clear"):
            return True
    return False


def on_meta(build: Callable[[], nn.Module]) -> nn.Module:
    """The network with shapes but no values, which takes no memory."""
    with warnings.catch_warnings(action="ignore"):
        with suppress(Exception), Placement("meta"):
            return unwrapped(build())
        with Placement("meta", real_if_small=True):
            return unwrapped(build())


def on_cpu(build: Callable[[], nn.Module]) -> tuple[nn.Module, bool]:
    """The network in float32 on the CPU, and whether its code names devices."""
    with Placement("cpu") as placement:
        network = unwrapped(build())
    if any(tensor.is_meta for tensor in (*network.parameters(), *network.buffers())):
        raise InputError(KEEPS_TENSORS)
    weights = (weight for weight in network.parameters() if not nn.parameter.is_lazy(weight))
    if any(weight.data_ptr() not in placement.made for weight in weights):
        with suppress(Exception):  # it may hold a shared module, such as a backbone, which must not change
            network = copied(network)
    return network.cpu().float(), placement.redirected


def copied(network: nn.Module) -> nn.Module:
    """Pruning and the older weight norm leave computed tensors on a module, which deepcopy refuses."""
    held = (value for module in network.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    with torch.no_grad():  # or a scripted module's copied parameters are no leaves
        return copy.deepcopy(network, computed)


def unwrapped(network: nn.Module) -> nn.Module:
    """Without ``torch.compile`` and ``DataParallel`` around it."""
    network = getattr(network, "_orig_mod", network)
    return network.module if isinstance(network, nn.DataParallel) else network

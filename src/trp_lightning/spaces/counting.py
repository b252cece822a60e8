"""Counts the parameters and the work of a network, from shapes alone where it can."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

from trp_lightning.errors import InputError
from trp_lightning.spaces.calling import Adapter, Inputs
from trp_lightning.spaces.multiply_adds import count_multiply_adds
from trp_lightning.spaces.placement import Placement, isolated, on_cpu
from trp_lightning.spaces.probe import run

MAX_REMEMBERED = 50_000
_shapes: dict[Any, Any] = {}  # the outputs of operations on meta, which PyTorch works out in slow Python

log = logging.getLogger(__name__)


class Profile(NamedTuple):
    params: float
    flops: float  # multiply-adds for one input
    operations: float  # in a forward pass
    activations: float  # elements that they write, for one input


class OperationCounter(TorchDispatchMode):
    """Counts what runs inside ``count_operations``."""

    def __init__(self) -> None:
        super().__init__()
        self.multiply_adds = 0
        self.operations = 0
        self.activations = 0
        self._last_product: Tensor | None = None  # the output of the last operation, if it is elementwise

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves importing the compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # there an operation such as linear arrives undecomposed
            with self:
                output = func.decompose(*args, **kwargs)
            if output is not NotImplemented:
                return output
        is_fresh = not (func._schema.is_mutable or func.is_view)
        places = {tensor.is_meta for tensor in _tensors((*args, *kwargs.values()))}
        on_meta = True in places
        if len(places) > 1:  # a module or an input that exists already
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        output = _remembered(func, args, kwargs) if on_meta and is_fresh else func(*args, **kwargs)
        self._add_multiply_adds(func.overloadpacket, args, kwargs, output)
        self.operations += 1
        if is_fresh:
            self.activations += sum(tensor.numel() for tensor in _tensors([output]))
        return output

    def _add_multiply_adds(self, operation: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        """The sum of an elementwise product is a dot product, and is how ``linalg.vecdot`` runs."""
        count = count_multiply_adds(operation, args, kwargs, output)
        product = self._last_product
        if operation is torch.ops.aten.sum and product is not None and product is args[0]:
            count = product.numel()
        is_elementwise = operation is torch.ops.aten.mul and isinstance(args[1], Tensor) and not count
        self._last_product = output if is_elementwise else None
        self.multiply_adds += count


@contextmanager
def count_operations() -> Iterator[OperationCounter]:
    """Count the operations that run in the context, equally on every device.

    Fused attention and recurrent layers are switched off meanwhile, since they hide their products.
    """
    backends: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    with ExitStack() as stack:
        for backend in backends:  # their flags() rewrite the TF32 settings
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield stack.enter_context(OperationCounter())


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _remembered(func: Any, args: Any, kwargs: Any) -> Any:
    key = func, _summary((args, tuple(kwargs.items())))
    if key not in _shapes:
        if len(_shapes) > MAX_REMEMBERED:
            _shapes.clear()
        _shapes[key] = func(*args, **kwargs)
    return _fresh(_shapes[key])


def _fresh(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.new_empty_strided(value.shape, value.stride())
    return type(value)(map(_fresh, value)) if isinstance(value, list | tuple) else value


def _summary(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_summary, value)) if isinstance(value, list | tuple) else (type(value), value)


def count_params(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters() if not nn.parameter.is_lazy(weight))


def profile(arch: str, network: nn.Module, inputs: Tensor) -> Profile:
    """Count one forward pass."""
    with torch.enable_grad(), count_operations() as counter:
        run(arch, network, inputs)
    rows = len(inputs)
    return Profile(
        count_params(network), counter.multiply_adds // rows, counter.operations, counter.activations / rows
    )


def profile_anyhow(arch: str, skeleton: nn.Module, build: Callable[[], nn.Module], inputs: Inputs) -> Profile:
    """On the skeleton, or on the real network if its forward pass reads the values of tensors."""
    batch, adapt = inputs.batch(2), partial(Adapter, inputs=inputs)
    with suppress(InputError):
        on_meta = batch.to("meta")
        if any(weight.dtype != torch.float32 for weight in skeleton.parameters()):
            skeleton.float()
        with Placement("meta"):
            return profile(arch, adapt(skeleton), on_meta)
    return profile(arch, adapt(on_cpu(build)[0]), batch)


class Sizes:
    """Counts that were made already. They are kept in memory only, and each use recounts one of them."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, Hashable], Any] = {}
        self._uses, self._has_counted, self._has_warned = 0, False, False

    def of(
        self,
        archs: Sequence[str],
        kind: str,
        key: Callable[[str], Hashable],
        count: Callable[[str], Any],
        forget: Callable[[], None],
    ) -> list[Any]:
        """``count`` of each architecture, or None where it fails. ``forget`` is called on a stale count."""
        errors: list[str] = []

        def attempt(arch: str) -> Any:
            try:
                return count(arch)
            except InputError as error:
                errors.append(str(error))
                return None

        self._uses += 1
        results = []
        with isolated():
            if known := [arch for arch in archs if (kind, key(arch)) in self._counts]:
                arch = known[self._uses * 7919 % len(known)]  # a prime stride visits them all in time
                if self._counts[kind, key(arch)] != attempt(arch):
                    self._counts.clear()
                    forget()
            for arch in tqdm(archs, "Counting sizes", unit="net", leave=False, disable=None, delay=1):
                if (kind, key(arch)) not in self._counts:
                    counted = attempt(arch)  # which may teach ``key`` more
                    self._counts[kind, key(arch)] = counted
                results.append(self._counts[kind, key(arch)])
        self._has_counted |= any(result is not None for result in results)
        if errors and not self._has_counted:
            raise InputError(errors[0])
        if errors and not self._has_warned:
            self._has_warned = True
            log.warning("Networks that cannot be counted meet no size limit. The first: %s", errors[0])
        return results

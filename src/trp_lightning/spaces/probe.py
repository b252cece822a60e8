"""A network made ready for the zero-shot metrics."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trp_lightning.errors import InputError, describe_error
from trp_lightning.spaces.calling import Adapter, Inputs
from trp_lightning.spaces.placement import KEEPS_TENSORS, on_cpu

BATCH_SIZE = 16
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.TransformerEncoder)


class Probe(NamedTuple):
    """What the zero-shot metrics are computed on."""

    network: nn.Module  # takes ``inputs`` as its one argument
    inputs: Tensor  # one batch: real values or token ids
    cells: Sequence[nn.Module]  # the network's main blocks, in the order they run

    def first(self, count: int) -> Tensor:
        """Some of the inputs, or all if the batch cannot be divided."""
        is_divisible = not isinstance(self.network, Adapter) or self.network.inputs.is_divisible
        return self.inputs[: count if is_divisible else None]


def make_probe(arch: str, build: Callable[[], nn.Module], inputs: Inputs) -> Probe:
    """One small pass checks the inputs, fills in lazy layers and finds the order of the blocks."""
    network, names_devices = on_cpu(build)
    adapted = Adapter(network, inputs) if names_devices or inputs.leaves else network
    probe, ran = Probe(adapted, inputs.batch(BATCH_SIZE), []), []
    with ExitStack() as hooks, torch.no_grad():
        for block in _blocks(network):
            hooks.enter_context(block.register_forward_pre_hook(lambda block, _: ran.append(block)))
        run(arch, adapted, probe.first(2).clone())
    return Probe(adapted.train(), probe.inputs, list(dict.fromkeys(ran)))


def run(arch: str, network: nn.Module, inputs: Tensor) -> None:
    """One pass in evaluation mode, with a clear error."""
    modes = {module: module.training for module in network.modules()}
    try:
        network.eval()
        network(inputs)
    except Exception as error:
        advice = "Check input_shape or example_inputs; token ids need vocab_size."
        if re.search(r"\bforward\b.*function", str(error)):
            advice = "Give it a forward method, or give the study metrics=[]."
        elif "meta" in str(error) and not inputs.is_meta:
            advice = KEEPS_TENSORS
        raise InputError(
            f"The network of {arch} failed on input shape {tuple(inputs.shape[1:])} "
            f"({describe_error(error)}). {advice}"
        ) from error
    finally:
        for module, training in modes.items():
            module.training = training


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    """The children that have parameters, looking inside containers, wrappers and backbones."""
    children = [child for child in network.children() if next(child.parameters(), None) is not None]
    for child in children:
        holds_blocks = not isinstance(network, _CONTAINERS) and any(
            isinstance(inner, _CONTAINERS if len(children) == 1 else nn.ModuleList)
            for inner in child.modules()
        )
        is_layer = (
            next(child.parameters(recurse=False), None) is not None or "parametrizations" in child._modules
        )
        if isinstance(child, _CONTAINERS) or (holds_blocks and not is_layer):
            yield from _blocks(child)
        else:
            yield child

"""Copies of a module's weights, and of the training state that Lightning's checkpoints leave out."""

import copy
import random
from typing import Any

import numpy as np
import torch
from torch import nn

from trp_lightning.evaluators.pruning import merge_masks

type Weights = dict[str, Any]  # a state_dict


def copy_weights(module: nn.Module) -> Weights:
    """Return a copy of the module's ``state_dict`` on the CPU. Tied weights are copied once."""
    weights = module.state_dict(keep_vars=True)
    originals = {id(value): value for value in weights.values()}
    copies = {identity: _copy_entry(value) for identity, value in originals.items()}
    for name, value in weights.items():
        weights[name] = copies[id(value)]
    return weights


def has_weights(module: nn.Module, weights: Weights) -> bool:
    """Return whether the module holds exactly these tensors, once pruning masks are applied."""
    current = _select_tensors(module.state_dict())
    expected = _select_tensors(weights)
    return current.keys() == expected.keys() and all(
        _is_identical(tensor.cpu(), expected[name]) for name, tensor in current.items()
    )


def get_address(tensor: torch.Tensor) -> int:
    """Return the address of the memory that a tensor shares with its views, or 0 if it has none."""
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else 0


def get_transient_state(module: Any) -> dict[str, Any]:
    """Return the random states, frozen parameters, training modes and non-persistent buffers."""
    layers = dict(module.named_modules())
    state = {
        "python_rng": random.getstate(),
        "numpy_rng": np.random.get_state(),
        "torch_rng": torch.get_rng_state(),
        "requires_grad": {name: parameter.requires_grad for name, parameter in module.named_parameters()},
        "attributes": {name: _get_transient_attributes(layer) for name, layer in layers.items()},
    }
    if module.device.type == "cuda":
        state["cuda_rng"] = torch.cuda.get_rng_state(module.device)
    return state


def set_transient_state(module: Any, state: dict[str, Any]) -> None:
    """Restore what ``get_transient_state`` returned, on the module's present device."""
    random.setstate(state["python_rng"])
    np.random.set_state(state["numpy_rng"])
    torch.set_rng_state(state["torch_rng"])
    if module.device.type == "cuda" and "cuda_rng" in state:
        torch.cuda.set_rng_state(state["cuda_rng"], module.device)
    for name, parameter in module.named_parameters():
        parameter.requires_grad = state["requires_grad"].get(name, parameter.requires_grad)
    for name, layer in module.named_modules():
        for attribute, value in state["attributes"].get(name, {}).items():
            setattr(layer, attribute, value)
    module.to(module.device)


def _get_transient_attributes(layer: nn.Module) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in ("training", *layer._non_persistent_buffers_set)}


def _copy_entry(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
        return value.detach().to("cpu", copy=True)
    return copy.deepcopy(value)


def _select_tensors(weights: Weights) -> dict[str, torch.Tensor]:
    return {
        name: value
        for name, value in merge_masks(weights, initial_keys=()).items()
        if isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not nn.parameter.is_lazy(value)
    }


def _is_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return torch.equal(first, second) or torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)

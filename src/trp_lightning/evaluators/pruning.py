"""The masks of ``torch.nn.utils.prune``, which change the keys of a ``state_dict`` during a training."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch.nn.utils import prune


def merge_masks(state_dict: dict[str, Any], initial_keys: Collection[str]) -> dict[str, Any]:
    """Return a ``state_dict`` that the module takes before it is pruned, when it has ``initial_keys``."""
    merged = copy.copy(state_dict)
    for key in _find_pruned_keys(state_dict):
        if f"{key}_mask" not in initial_keys:
            merged[key] = merged.pop(f"{key}_orig") * merged.pop(f"{key}_mask")
    return merged


def get_pruning_state(trainer: Any) -> dict[str, Any]:
    """Return the unmasked values and the mask of each pruned parameter."""
    state_dict = trainer.lightning_module.state_dict()
    keys = _find_pruned_keys(state_dict)
    return {key: (state_dict[f"{key}_orig"], state_dict[f"{key}_mask"]) for key in keys}


def set_pruning_state(trainer: Any, state: dict[str, Any]) -> None:
    """Prune the parameters again, as ``get_pruning_state`` found them."""
    if not state:
        return
    for callback in trainer.callbacks:
        if _has_rewound_weights(callback, trainer.current_epoch):
            callback.apply_lottery_ticket_hypothesis()  # the weights then share memory with its copies
    module = trainer.lightning_module
    for key, (values, mask) in state.items():
        layer_name, _, name = key.rpartition(".")
        layer = module.get_submodule(layer_name)
        if not hasattr(layer, f"{name}_mask"):
            prune.custom_from_mask(layer, name, mask.to(module.device))
        with torch.no_grad():
            getattr(layer, f"{name}_orig").copy_(values)


def _has_rewound_weights(callback: Any, epoch_count: int) -> bool:
    """Return whether this is a ``ModelPruning`` that has reset the weights to their initial values."""
    is_enabled = getattr(callback, "_use_lottery_ticket_hypothesis", False)
    return any(map(is_enabled, range(epoch_count))) if callable(is_enabled) else is_enabled


def _find_pruned_keys(keys: Collection[str]) -> list[str]:
    candidates = [key.removesuffix("_orig") for key in keys if key.endswith("_orig")]
    return [key for key in candidates if f"{key}_mask" in keys]

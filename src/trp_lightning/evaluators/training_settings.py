"""What must be unchanged for a training to continue from a checkpoint that other code wrote."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Subset

from trp_lightning.evaluators.trainer_internals import get_train_loaders
from trp_lightning.study.bytecode import summarize_code
from trp_lightning.study.fingerprint import compute_components


def describe_training(trainer: Any, module: Any) -> dict[str, Any]:
    """Return, by name, the code and settings whose change would make a resumed training a mixture of two."""
    layers = list(module.modules())
    layer_types = {type(layer) for layer in layers}
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return {
        "seed": torch.initial_seed(),
        "training_step": _digest_methods([type(module)], "training_step"),
        "forward": _digest_methods(layer_types, "forward"),
        "layer options": [
            _select_numbers(
                {name: getattr(layer, name, None) for name in getattr(layer, "__constants__", ())}
            )
            for layer in layers
        ],
        "optimizer": [
            (type(optimizer).__name__, _select_numbers(group))
            for optimizer in trainer.optimizers
            for group in optimizer.param_groups
        ],
        "scheduler": [
            (type(scheduler).__name__, _select_numbers(vars(scheduler))) for scheduler in schedulers
        ],
        "gradient_clip_val": trainer.gradient_clip_val,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
    }


def describe_validation(module: Any) -> dict[str, Any]:
    """Return the same for the code that computes the metric."""
    return {
        name: _digest_methods([type(module)], name) for name in ("validation_step", "on_validation_epoch_end")
    }


def describe_data(trainer: Any) -> dict[str, Any]:
    """Return the same for the training's loaders. No sample is read, since that may open a file."""
    if trainer.reload_dataloaders_every_n_epochs:  # the loaders may depend on the epoch
        return {}
    loaders = [loader for loader in get_train_loaders(trainer) if isinstance(loader, DataLoader)]
    return {
        "batch_size": [loader.batch_size for loader in loaders],
        "batch count": trainer.num_training_batches,
        "dataset": [_digest_arrays(loader.dataset) for loader in loaders],
    }


def _digest_arrays(dataset: Any) -> dict[str, str]:
    """Return digests of the tensors and arrays that a dataset is, or holds as attributes."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    values = [dataset, *getattr(dataset, "__dict__", {}).values()]
    leaves = [leaf for value in values for leaf in (value if isinstance(value, tuple) else [value])]
    return compute_components(
        {"arrays": [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | np.ndarray)]}
    )


def _digest_methods(classes: Iterable[type], name: str) -> set[str]:
    """Return the bytecode digests of the method ``name`` in these classes and their bases."""
    methods = [
        inspect.unwrap(vars(base)[name]) for kind in classes for base in kind.__mro__ if name in vars(base)
    ]
    return {summarize_code(method.__code__).digest for method in methods if inspect.isfunction(method)}


def _select_numbers(options: dict[str, Any]) -> dict[str, list[float]]:
    """Return the numbers in each option, such as a learning rate or a pair of betas."""
    return {
        name: [leaf for leaf in tree_leaves(value) if isinstance(leaf, int | float)]
        for name, value in options.items()
    }

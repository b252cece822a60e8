"""The Python attributes that a training changes, which no ``state_dict`` holds."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import nn
from torchmetrics import Metric

from trp_lightning.errors import describe_error
from trp_lightning.evaluators.pickling import (
    Digest,
    References,
    compute_digest,
    deserialize_value,
    serialize_value,
)
from trp_lightning.evaluators.trainer_internals import get_train_loaders

type Key = tuple[str, str]  # the path of an object, and the name of its attribute

DATA_PREFIX = "data."  # of the paths of objects that hold the data, which save only these types:
DATA_STATE_TYPES = (Number, torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
LIGHTNING_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
# Attributes of Lightning's own classes that users' hooks change, and its checkpoints do not restore.
MUTABLE_OPTIONS = (
    "_hparams",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "check_val_every_n_epoch",
    "max_epochs",
)
TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))

logger = logging.getLogger(__name__)


class AttributeTracker:
    """Saves and restores the attributes of the layers, callbacks and data that change during a ``fit``.

    Create it in ``on_fit_start``. An attribute is restored only if it has the same value at that point as in
    the saved run. Otherwise a checkpoint hook has restored it, the user has edited it, or trainings share it.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._initial_digests = self._compute_digests()
        self._start_digests: dict[Key, Digest] = {}  # of the attributes that a resume sets again by itself
        self._sanity_check_keys: set[Key] = set()

    def start_sanity_check(self) -> None:
        self._digests_before_sanity_check = self._compute_digests()

    def end_sanity_check(self) -> None:
        """A resumed training runs no sanity check, so what this one has changed is saved."""
        changed_items = self._compute_digests().items() - self._digests_before_sanity_check.items()
        self._sanity_check_keys = {key for key, _ in changed_items}

    def start_training(self) -> None:
        """Leave what the start hooks have set, such as a clock reading, unsaved until it changes.

        Tensors are saved, since they may derive from the initial weights.
        """
        self._start_digests = {
            key: digest
            for key, digest in self._compute_digests().items()
            if not digest.has_tensors and key not in self._sanity_check_keys
        }

    def get_state(self) -> list[dict[str, Any]]:
        """Return each changed value once, with the initial checksum of each attribute that holds it."""
        attributes = self._get_attributes()
        references = self._create_references()
        entries: dict[int, dict[str, Any]] = {}
        for key, digest in self._compute_digests().items():
            if digest in (self._initial_digests.get(key), self._start_digests.get(key)):
                continue
            value = attributes[key]
            if id(value) not in entries:
                entries[id(value)] = {"value": serialize_value(value, references), "initial_checksums": {}}
            entries[id(value)]["initial_checksums"][key] = self._get_initial_checksum(key)
        return list(entries.values())

    def set_state(self, entries: list[dict[str, Any]]) -> None:
        owners = _find_owners(self._trainer)
        references = self._create_references()
        for entry in entries:
            checksums = entry["initial_checksums"]
            try:
                value = deserialize_value(entry["value"], references)
            except Exception as error:  # such as a renamed class, which is no reason to discard the weights
                names = ", ".join(".".join(key) for key in checksums)
                logger.warning("The training resumes without %s (%s).", names, describe_error(error))
                continue
            for (path, name), checksum in checksums.items():
                if path in owners and checksum == self._get_initial_checksum((path, name)):
                    _set_attribute(owners[path], name, value)

    def _get_initial_checksum(self, key: Key) -> int | None:
        return self._initial_digests[key].checksum if key in self._initial_digests else None

    def _create_references(self) -> References:
        return References(self._trainer, _find_owners(self._trainer))

    def _get_attributes(self) -> dict[Key, Any]:
        return {
            (path, name): value
            for path, owner in _find_owners(self._trainer).items()
            for name, value in _get_own_attributes(owner).items()
            if not path.startswith(DATA_PREFIX) or isinstance(value, DATA_STATE_TYPES)
        }

    def _compute_digests(self) -> dict[Key, Digest]:
        references = self._create_references()
        digests = {}
        for key, value in self._get_attributes().items():
            with suppress(Exception):  # an open file, a lambda or a dataset
                digests[key] = compute_digest(value, references)
        return digests


def get_numeric_attributes(module: nn.Module) -> dict[Key, Any]:
    """Return the numbers that the layers hold, such as a temperature that is annealed."""
    return {
        (path, name): value.item() if isinstance(value, np.generic) else value
        for path, layer in module.named_modules()
        if not isinstance(layer, Metric)
        for name, value in _get_own_attributes(layer).items()
        if type(value) in (bool, int, float) or isinstance(value, np.number)
    }


def set_numeric_attributes(module: nn.Module, attributes: dict[Key, Any]) -> None:
    layers = dict(module.named_modules())
    for (path, name), value in attributes.items():
        if path in layers:
            _set_attribute(layers[path], name, value)


def _find_owners(trainer: Any) -> dict[str, Any]:
    """Return, by a path that is equal in every run, the objects whose attributes are tracked."""
    owners = dict(trainer.lightning_module.named_modules(prefix="module"))
    owners |= {"trainer": trainer, "trainer.fit_loop": trainer.fit_loop}
    counts: Counter[str] = Counter()
    for callback in trainer.callbacks:
        name = type(callback).__name__
        counts[name] += 1
        if not type(callback).__module__.startswith("trp_lightning."):
            owners[f"callbacks.{name}.{counts[name]}"] = callback
    owners[f"{DATA_PREFIX}module"] = trainer.datamodule
    for index, loader in enumerate(get_train_loaders(trainer)):
        owners.update(_walk_loader(f"{DATA_PREFIX}{index}", loader))
    return owners


def _walk_loader(path: str, owner: Any) -> Iterator[tuple[str, Any]]:
    yield path, owner
    for name in "dataset", "sampler", "batch_sampler":
        child = getattr(owner, "__dict__", {}).get(name)
        if child is not None and child is not owner:
            yield from _walk_loader(f"{path}.{name}", child)


def _get_own_attributes(owner: Any) -> dict[str, Any]:
    """Return the attributes that neither torch nor Lightning manages."""
    attributes = getattr(owner, "__dict__", {})
    if _is_lightning_class(type(owner)):
        return {name: attributes[name] for name in MUTABLE_OPTIONS if name in attributes}
    excluded_names = set(TORCH_ATTRIBUTES)
    for base in type(owner).__mro__:
        if _is_lightning_class(base):
            excluded_names.update(vars(base)["__static_attributes__"])
    excluded_names.difference_update(MUTABLE_OPTIONS)
    return {name: value for name, value in attributes.items() if name not in excluded_names}


def _is_lightning_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIGHTNING_PACKAGES


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    """A list or a dict is filled in place, since other code may refer to it."""
    current = vars(owner).get(name)
    if isinstance(value, list) and isinstance(current, list):
        current[:] = value
    elif isinstance(value, dict) and isinstance(current, dict):
        current.clear()
        current.update(value)
    else:
        vars(owner)[name] = value

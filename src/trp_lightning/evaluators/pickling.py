"""Pickles of values that may refer to the layers, weights and optimizers of a running training."""

import io
import pickle
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from trp_lightning.evaluators.module_state import get_address

DATA_TYPES = (Dataset, DataLoader, np.memmap)  # too large to pickle after each epoch


class Digest(NamedTuple):
    """Of an attribute's value."""

    checksum: int
    has_tensors: bool


class References:
    """The objects of a training that a resume creates again, which an attribute may refer to."""

    def __init__(self, trainer: Any, owners: dict[str, Any]) -> None:
        module = trainer.lightning_module
        weights = dict(module.named_parameters("module")) | dict(module.named_buffers("module"))
        self.device = module.device
        self.objects = owners | weights
        self.objects |= {f"type({path})": type(owner) for path, owner in owners.items()}
        groups = {
            "loggers": trainer.loggers,
            "optimizers": trainer.optimizers,
            "wrapped_optimizers": trainer.strategy._lightning_optimizers,
            "schedulers": [config.scheduler for config in trainer.lr_scheduler_configs],
        }
        for group_name, group in groups.items():
            self.objects |= {f"{group_name}.{index}": member for index, member in enumerate(group)}
        self.paths = {id(value): path for path, value in self.objects.items()}
        self.weight_addresses = {get_address(weight) for weight in weights.values()} - {0}


def serialize_value(value: Any, references: References) -> dict[str, Any]:
    """Return a dict for ``torch.save``."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, references)
    pickler.dump(value)
    return {"pickle": buffer.getvalue(), "tensors": pickler.tensors}


def deserialize_value(state: dict[str, Any], references: References) -> Any:
    return _Unpickler(state, references).load()


def compute_digest(value: Any, references: References) -> Digest:
    checksum = _Checksum()
    pickler = _Pickler(checksum, references)
    pickler.dump(value)
    for tensor in pickler.tensors:
        checksum.write(repr(tensor.shape).encode())
        checksum.write(tensor.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return Digest(checksum.value, bool(pickler.tensors))


class _Pickler(pickle.Pickler):
    """Writes a path for each of the references, and sets tensors aside for ``torch.save``."""

    def __init__(self, file: Any, references: References) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []
        self._references = references

    def persistent_id(self, value: Any) -> str | tuple[int, bool] | None:
        if id(value) in self._references.paths:
            return self._references.paths[id(value)]
        # A study holds its storage's URL, whose password must reach no file.
        if isinstance(value, DATA_TYPES) or type(value).__module__.startswith("trp_lightning."):
            raise pickle.PicklingError(f"{type(value).__name__} is not saved")
        if not isinstance(value, torch.Tensor):
            return None
        if get_address(value) in self._references.weight_addresses:
            raise pickle.PicklingError("a view of a weight would be restored as a copy")
        self.tensors.append(value if value.is_leaf else value.detach())
        return len(self.tensors) - 1, value.is_cpu


class _Unpickler(pickle.Unpickler):
    def __init__(self, state: dict[str, Any], references: References) -> None:
        super().__init__(io.BytesIO(state["pickle"]))
        self._tensors = state["tensors"]
        self._references = references

    def persistent_load(self, identifier: str | tuple[int, bool]) -> Any:
        if isinstance(identifier, str):
            return self._references.objects[identifier]
        index, is_cpu = identifier
        tensor = self._tensors[index]
        if not is_cpu:
            tensor.data = tensor.data.to(self._references.device)
        return tensor


class _Checksum:
    """A file that keeps only the CRC of what is written."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data.raw() if isinstance(data, pickle.PickleBuffer) else data, self.value)

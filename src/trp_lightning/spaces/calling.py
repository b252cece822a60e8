"""Calls any network as a function from one batch tensor to one output tensor."""

import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error
from trp_lightning.spaces.placement import Placement, isolated

MIN_EXAMPLES = 4  # distinct inputs; a batch with fewer only gives the shape
NOT_MAIN = re.compile(r"mask|label|target|\b(y|id|idx|index)\b")


def main_tensor(output: Any) -> Tensor:
    """What a module returns, or else its ``logits``, or else its first tensor that is no scalar."""
    if isinstance(output, Tensor):
        return output
    for tensor in _tensors(output):
        if tensor.ndim and tensor.is_floating_point():
            return tensor
    raise TypeError(f"the output, a {type(output).__name__}, holds no tensor")


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors([value.get("logits"), *value.values()])
    elif hasattr(value, "_asdict"):
        yield from _tensors(value._asdict())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif dataclasses.is_dataclass(value):
        yield from _tensors({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    elif hasattr(value, "__dict__"):
        yield from _tensors({name: item for name, item in vars(value).items() if isinstance(item, Tensor)})


def random_inputs(shape: Sequence[int], vocab_size: int | None = None) -> Tensor:
    """Token ids or Gaussian noise. Images get the 1/f spectrum of photographs, which survives pooling."""
    noise = torch.randint(vocab_size, shape) if vocab_size else torch.randn(shape)
    if vocab_size or noise.ndim != 4:
        return noise
    rows, columns = (torch.fft.fftfreq(side) for side in noise.shape[-2:])
    frequency = torch.hypot(rows[:, None], columns).clamp(min=1 / max(noise.shape[-2:]))
    images = torch.fft.ifft2(torch.fft.fft2(noise) / frequency).real
    return images / images.std()


class Inputs:
    """A space's inputs: random ones of a shape, or an example batch.

    The main input is the example's first tensor that is not named as a mask or a label. The metrics vary it.
    """

    def __init__(self, shape: Any, vocab_size: Any, example: Any) -> None:
        self.shape, self.vocab_size = shape, vocab_size
        self.real: Tensor | None = None  # the main input, if its values are worth using
        self.leaves: list[Any] = []
        self.is_divisible = True  # false for a graph, say, whose rows the other inputs refer to
        if example is not None:
            with isolated():
                self._read(example)

    def _read(self, example: Any) -> None:
        try:
            example = example() if callable(example) else example
        except Exception as error:
            raise InputError(f"example_inputs failed ({describe_error(error)}).") from error
        example = dict(example) if isinstance(example, Mapping) else example
        found, self._structure = tree_flatten_with_path(example)
        self.leaves = [_plain(leaf) for _, leaf in found]
        batched = [place for place, leaf in enumerate(self.leaves) if isinstance(leaf, Tensor) and leaf.ndim]
        if not (batched and all(self.leaves[place].numel() for place in batched)):
            raise InputError(
                "example_inputs must be one batch: a tensor, or a tuple or dict that holds tensors. "
                f"It is a {type(example).__name__}."
            )
        self._main = min(batched, key=lambda place: bool(NOT_MAIN.search(keystr(found[place][0]))))
        self.main = main = self.leaves[self._main]
        self.shape, self._rows = tuple(main.shape[1:]), len(main)
        if len(main.unique(dim=0)) >= MIN_EXAMPLES:
            others = [self.leaves[place].shape for place in batched if place != self._main]
            self.real = main  # a square mask may have the batch's size by chance
            self.is_divisible = all(shape[0] == len(main) and shape[1:2] != shape[:1] for shape in others)
        elif not (main.is_floating_point() or self.vocab_size):
            self.vocab_size = max(int(main.max()) + 1, 2)

    def check(self) -> None:
        if not (self.leaves or (isinstance(self.shape, Sequence) and all(map(_is_size, self.shape or [0])))):
            raise InputError(
                "With build, input_shape must be the shape of one input, without the batch, such as "
                f"(3, 32, 32). It is {self.shape!r:.80}. For several inputs, give example_inputs."
            )
        if self.vocab_size is not None and not _is_size(self.vocab_size):
            raise InputError(f"vocab_size must be a positive whole number, not {self.vocab_size!r:.80}.")

    def batch(self, size: int) -> Tensor:
        """The main input."""
        if self.real is not None:
            return self.real[: size if self.is_divisible else None].clone()
        self.check()
        inputs = random_inputs((size, *self.shape), self.vocab_size)
        return inputs.to(self.main.dtype) if self.leaves else inputs

    def around(self, main: Tensor, dtype: torch.dtype = torch.float32) -> Any:
        """The whole example, with ``main`` in place and the other tensors cut or repeated to match it."""

        def matched(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            if leaf.ndim and len(leaf) == self._rows:
                leaf = leaf[[row % self._rows for row in range(len(main))]]
            return leaf.to(main.device, dtype if leaf.is_floating_point() else None, copy=True)

        if not self.leaves:
            return main
        leaves = [main if place == self._main else matched(leaf) for place, leaf in enumerate(self.leaves)]
        return tree_unflatten(leaves, self._structure)


class Adapter(nn.Module):
    """Gives a network its other inputs, and keeps it on the CPU if its code names another device."""

    def __init__(self, network: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.network, self.inputs = network, inputs
        self._takes_dict = True  # a ``forward`` that names none of its keys gets it whole, until that fails

    def arguments(self, main: Tensor) -> Any:
        """A tensor, a tuple or a dict, without what ``forward`` cannot take, such as a batch's labels."""
        dtypes = (weight.dtype for weight in self.parameters() if weight.is_floating_point())
        example = self.inputs.around(main, next(dtypes, torch.float32))
        if isinstance(example, Tensor):
            return example
        example = example if isinstance(example, dict) else tuple(example)
        parameters = plugins.signature(self.network.forward).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if isinstance(example, tuple):
            return example if inspect.Parameter.VAR_POSITIONAL in kinds else example[: len(parameters)]
        if inspect.Parameter.VAR_KEYWORD in kinds:
            return example
        named = {name: value for name, value in example.items() if name in parameters}
        return named or ((example,) if self._takes_dict else main)

    def forward(self, main: Tensor) -> Tensor:
        given = self.arguments(main)
        args = () if isinstance(given, dict) else given if isinstance(given, tuple) else (given,)
        try:
            with Placement("cpu") if main.is_cpu else nullcontext():
                return main_tensor(self.network(*args, **given if isinstance(given, dict) else {}))
        except TypeError, AttributeError:
            if not (self._takes_dict and len(args) == 1 and isinstance(args[0], dict)):
                raise
        self._takes_dict = False
        return self.forward(main)


def _plain(leaf: Any) -> Any:
    """Arrays and tensors as ordinary float32 CPU tensors, wherever and however they were made."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fiub":
        leaf = torch.tensor(leaf)
    if not isinstance(leaf, Tensor):
        return leaf
    leaf = torch.zeros_like(leaf, device="cpu") if leaf.is_meta else leaf.detach().cpu().clone()
    return leaf.float() if leaf.is_floating_point() else leaf


def _is_size(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0

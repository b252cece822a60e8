"""The micro and macro spaces of TransNAS-Bench-101 (Duan et al., 2021)."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from torch import nn

from trp_lightning.spaces.base import Edge, Features
from trp_lightning.spaces.calling import random_inputs
from trp_lightning.spaces.cell import CellSpace, ListedSpace
from trp_lightning.spaces.networks.layers import CELL_EDGES, pixels
from trp_lightning.spaces.networks.transnas import TransNASNetwork, block_shapes
from trp_lightning.spaces.probe import Probe

MICRO_MODULES = (4, 1, 4, 1, 4)
MODULE_NAMES = {1: "plain", 2: "widen", 3: "halve", 4: "widen and halve"}


def _probe(modules: Sequence[int], ops: Sequence[str] | None, side: int) -> Probe:
    network = TransNASNetwork(modules, ops, width=12)
    return Probe(network, random_inputs((8, 3, side, side)), list(network.blocks))


def _cost(
    space: TransNASMicro | TransNASMacro, modules: Sequence[int], ops: Sequence[str] | None = None
) -> tuple[int, int]:
    """Parameters and multiply-adds."""
    classes, halvings = space.task.get("num_classes", 10), 2
    areas = [pixels(space.input_shape, count) for count in range(7)]
    layers = [(space.input_shape[0] * 9, 32, areas[1]), (32 * 9, 64, areas[2])]  # fan-in, width, pixels
    for in_width, width, stride in block_shapes(modules, 64):
        halvings += stride > 1
        reshapes = stride > 1 or in_width != width
        if ops is None:
            fan_ins = [in_width * 9, width * 9, in_width * reshapes]
        else:
            taps = {"none": 0, "nor_conv_1x1": 1, "nor_conv_3x3": 9}
            fan_ins = [
                (width if source else in_width) * taps.get(op, reshapes and not source)
                for (source, _), op in zip(CELL_EDGES, ops, strict=True)
            ]
        layers += [(fan_in, width, areas[halvings]) for fan_in in fan_ins if fan_in]
    params = sum((fan_in + 2) * out for fan_in, out, _ in layers) + classes * (width + 1)
    return params, sum(fan_in * out * area for fan_in, out, area in layers) + classes * width


class TransNASMicro(CellSpace):
    name = "transnas_micro"
    size = 4**6
    input_shape: Sequence[int] = (3, 256, 256)
    one_hot_size = 4
    ops = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3")
    skip_from_input_is_identity = False  # it has weights wherever the cell changes shape

    def format(self, structure: Sequence[str]) -> str:
        return "64-41414-{}_{}{}_{}{}{}".format(*map(self.ops.index, structure))

    def fault(self, text: str) -> str:
        if re.fullmatch(r"64-41414-\d_\d\d_\d\d\d", text):
            return "each edge must be a digit from 0 to 3"
        return "expected six edges in the form 64-41414-1_02_333"

    def from_naslib(self, code: list[int]) -> Sequence[str]:
        return [self.ops[index] for index, _ in zip(code, CELL_EDGES, strict=True)]

    def build(self, arch: str, num_classes: int = 10, in_channels: int = 3) -> nn.Module:
        return TransNASNetwork(MICRO_MODULES, self.parse(arch), num_classes, in_channels)

    def probe(self, arch: str) -> Probe:
        return _probe(MICRO_MODULES, self.parse(arch), side=96)

    def cost(self, archs: Sequence[str]) -> pd.DataFrame:
        rows = [_cost(self, MICRO_MODULES, self.parse(arch)) for arch in archs]
        return pd.DataFrame(rows, index=list(archs), columns=["params", "flops"])


class TransNASMacro(ListedSpace):
    """A structure is 4 to 6 module digits: 1 plain, 2 widens, 3 halves the resolution, 4 does both."""

    name = "transnas_macro"
    size = 3256
    input_shape: Sequence[int] = (3, 256, 256)
    one_hot_size = 5

    def structures(self) -> Iterator[tuple[int, ...]]:
        for depth, n_widen, n_halve in product((4, 5, 6), (1, 2, 3), (1, 2, 3, 4)):
            places = range(depth)
            for widen, halve in product(combinations(places, n_widen), combinations(places, n_halve)):
                yield tuple(1 + (place in widen) + 2 * (place in halve) for place in places)

    def format(self, structure: Sequence[int]) -> str:
        return f"64-{''.join(map(str, structure))}-basic"

    def fault(self, text: str) -> str:
        if re.fullmatch(r"64-[1-4]{4,6}-basic", text):
            return "1 to 3 modules must widen (digit 2 or 4), and 1 to 4 must halve (digit 3 or 4)"
        return "expected 4 to 6 module digits from 1 to 4, in the form 64-1234-basic"

    def from_naslib(self, code: list[int]) -> Sequence[int]:
        return list(np.trim_zeros(code, "b")) if max(code) < 5 else []  # its sampler pads with zeros

    def mutate(self, arch: str, rng: np.random.Generator) -> str:
        """Change, insert or remove one module."""
        modules = self.parse(arch)
        edits = {
            self.format(modules[:place] + new + modules[place + removed :])
            for place in range(len(modules) + 1)
            for removed in (0, 1)
            for new in ((), (1,), (2,), (3,), (4,))
        }
        return str(rng.choice(sorted((edits & self._by_string.keys()) - {self.format(modules)})))

    def features(self, archs: Sequence[str]) -> Features:
        digits = np.array([(*self.parse(arch), 0, 0)[:6] for arch in archs], dtype=int).reshape(-1, 6)
        one_hot, present = np.eye(5, dtype=np.float32)[digits], digits > 0
        widenings = np.isin(digits, (2, 4)).cumsum(axis=1) * present
        halvings = (digits > 2).cumsum(axis=1) * present
        graph = np.hstack([one_hot[:, :, 1:].sum(axis=1), widenings, halvings], dtype=np.float32)
        return Features(code=one_hot.reshape(-1, 30), graph=graph)

    def edges(self, arch: str) -> dict[str, list[Edge]]:
        return {"modules": [Edge(i, i + 1, MODULE_NAMES[digit]) for i, digit in enumerate(self.parse(arch))]}

    def build(self, arch: str, num_classes: int = 10, in_channels: int = 3) -> nn.Module:
        return TransNASNetwork(self.parse(arch), None, num_classes, in_channels)

    def probe(self, arch: str) -> Probe:
        return _probe(self.parse(arch), None, side=128)

    def cost(self, archs: Sequence[str]) -> pd.DataFrame:
        rows = [_cost(self, self.parse(arch)) for arch in archs]
        return pd.DataFrame(rows, index=list(archs), columns=["params", "flops"])

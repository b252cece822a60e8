"""NAS-Bench-201 (Dong and Yang, 2020), and the listing and four-node cell that TransNAS shares."""

import re
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from trp_lightning.errors import InputError
from trp_lightning.spaces.base import Edge, Features, SearchSpace
from trp_lightning.spaces.calling import random_inputs
from trp_lightning.spaces.networks.layers import CELL_EDGES, Cell, pixels
from trp_lightning.spaces.networks.nasbench201 import OPS, NASBench201Network
from trp_lightning.spaces.probe import Probe

NONE, SKIP = 0, 1  # their positions in ``CellSpace.ops``
PATHS = ([3], [0, 4], [1, 5], [0, 2, 5])  # the edges of each way from input to output
_TUPLE = re.compile(r"[(\[]([0-9,\s]+)[)\]]")


def prune(cells: np.ndarray) -> np.ndarray:
    """Replace with ``none`` every edge that no signal crosses on its way from input to output."""
    alive = np.zeros(cells.shape, dtype=bool)
    for path in PATHS:
        alive[:, path] |= (cells[:, path] != NONE).all(axis=1, keepdims=True)
    return np.where(alive, cells, NONE)


def graph_features(cells: np.ndarray, n_ops: int) -> np.ndarray:
    """GRAF's path lengths and degrees (Kadlecova et al., 2024), over every non-empty set of operations."""
    # A set of edges is a 6-bit number, so each feature is worked out for 64 sets and then looked up.
    edges = (np.arange(64)[:, None] >> np.arange(6) & 1).astype(bool)
    whole = np.stack([edges[:, path].all(axis=1) for path in PATHS], axis=1)
    lengths = np.array([len(path) for path in PATHS])
    sources, targets = np.array(CELL_EDGES).T
    by_edge_set = np.stack(
        [
            np.where(whole, lengths, 5).min(axis=1),
            np.where(whole, lengths, -1).max(axis=1),
            edges[:, sources == 0].sum(axis=1),
            edges[:, targets == 3].sum(axis=1),
            edges.sum(axis=1),  # mean in-degree and mean out-degree, which are equal, up to a factor
        ],
        axis=1,
    ).astype(np.float32)
    op_sets = np.arange(1, 2**n_ops)
    edge_sets = sum((op_sets >> cells[:, [edge]] & 1) << edge for edge in range(6))
    return by_edge_set[edge_sets].reshape(len(cells), 5 * len(op_sets))


class ListedSpace(SearchSpace):
    """Parses by looking the string up, and explains the fault only when that fails."""

    costs_shown = None

    @abstractmethod
    def structures(self) -> Iterable[tuple[Any, ...]]:
        """Every structure, in the order of ``enumerate``."""

    @abstractmethod
    def fault(self, text: str) -> str:
        """Why a string is not in the space."""

    @abstractmethod
    def from_naslib(self, code: list[int]) -> Sequence[Any]:
        """The structure that one of NASLib's tuples stands for."""

    @cached_property
    def _by_string(self) -> dict[str, tuple[Any, ...]]:
        return {self.format(structure): structure for structure in self.structures()}

    def enumerate(self) -> list[str]:
        return list(self._by_string)

    def parse(self, arch: str) -> tuple[Any, ...]:
        """Also reads NASLib's tuples, as they are or as text."""
        text = "".join(str(arch)[:1000].split())
        if text not in self._by_string:
            fault = self.fault(text)
            if code := _TUPLE.fullmatch(re.sub(r"np\.u?int\d+\((\d+)\)", r"\1", str(arch)[:1000].strip())):
                fault = "it is not one of NASLib's tuples for this space"
                with suppress(LookupError, ValueError):
                    text = self.format(self.from_naslib(list(map(int, re.findall(r"\d+", code[1])))))
            if text not in self._by_string:
                raise InputError(f"{str(arch)[:200]!r} is not a {self.name} architecture: {fault}.")
        return self._by_string[text]

    def sample(self, count: int, rng: np.random.Generator) -> list[str]:
        archs = self.enumerate()
        return [archs[index] for index in rng.permutation(len(archs))[:count]]

    def positions(self, archs: Sequence[str]) -> np.ndarray:
        """Where each architecture stands in ``enumerate``."""
        known = self._positions
        return np.array(
            [known[arch if str(arch) in known else self.normalize(arch)] for arch in archs], dtype=int
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {arch: position for position, arch in enumerate(self._by_string)}


class CellSpace(ListedSpace):
    """A structure is six operation names in string order."""

    ops: tuple[str, ...]
    skip_from_input_is_identity: bool

    def structures(self) -> Iterable[tuple[str, ...]]:
        return product(self.ops, repeat=6)

    def codes(self, archs: Sequence[str]) -> np.ndarray:
        """The position in ``ops`` of each edge's operation."""
        return np.stack(np.unravel_index(self.positions(archs), (len(self.ops),) * 6), axis=1)

    def mutate(self, arch: str, rng: np.random.Generator) -> str:
        ops, edge = list(self.parse(arch)), rng.integers(6)
        ops[edge] = str(rng.choice([op for op in self.ops if op != ops[edge]]))
        return self.format(ops)

    def edges(self, arch: str) -> dict[str, list[Edge]]:
        return {"cell": [Edge(*nodes, op) for nodes, op in zip(CELL_EDGES, self.parse(arch), strict=True)]}

    def canonical(self, arch: str) -> str:
        return self._representatives[self.positions([arch])[0]]

    def network_keys(self, archs: Sequence[str], dead_edges: bool = False) -> list[Hashable]:
        positions = self.positions(archs).tolist()
        return positions if dead_edges else [self._representatives[position] for position in positions]

    def features(self, archs: Sequence[str]) -> Features:
        cells = self.codes(archs)
        one_hot = np.eye(len(self.ops), dtype=np.float32)[cells]  # unpruned: dead edges cost time and energy
        graph = np.hstack([one_hot.sum(axis=1), graph_features(prune(cells), len(self.ops))])
        return Features(code=one_hot.reshape(len(cells), 6 * len(self.ops)), graph=graph)

    @cached_property
    def _representatives(self) -> list[str]:
        first: dict[object, str] = {}
        cells = prune(self.codes(archs := self.enumerate())).tolist()
        return [
            first.setdefault(self._expression(cell), arch) for arch, cell in zip(archs, cells, strict=True)
        ]

    def _expression(self, cell: list[int]) -> object:
        """The pruned cell's output as a sum of nested operations, and the layers that it holds."""
        nodes: list[list[str]] = [["x"], [], [], []]
        layers = []
        for (source, target), op in zip(CELL_EDGES, cell, strict=True):
            if op == SKIP and (source or self.skip_from_input_is_identity):
                nodes[target] += nodes[source]
            elif op != NONE:
                layers.append(f"{op}({'+'.join(sorted(nodes[source]))})")
                nodes[target].append(layers[-1])
        return tuple(sorted(nodes[3])), tuple(sorted(layers))


class NASBench201(CellSpace):
    name = "nasbench201"
    size = 5**6
    input_shape: Sequence[int] = (3, 32, 32)
    one_hot_size = 5
    ops = tuple(OPS)
    skip_from_input_is_identity = True

    def format(self, structure: Sequence[str]) -> str:
        return "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|".format(*structure)

    def fault(self, text: str) -> str:
        for op in re.findall(r"\|([^|~]*)~", text):
            if op not in self.ops:
                return f"the operation {op!r} is not one of {', '.join(self.ops)}"
        return f"expected six edges in the form {self.format(['op'] * 6)}"

    def from_naslib(self, code: list[int]) -> Sequence[str]:
        ops = ("skip_connect", "none", "nor_conv_3x3", "nor_conv_1x1", "avg_pool_3x3")
        a, b, c, d, e, f = (ops[index] for index in code)
        return a, b, d, c, e, f  # NASLib lists the edge 0>3 before 1>2

    def build(self, arch: str, num_classes: int = 10, in_channels: int = 3) -> nn.Module:
        return NASBench201Network(self.parse(arch), num_classes, in_channels)

    def probe(self, arch: str) -> Probe:
        network = NASBench201Network(self.parse(arch), depth=2)
        cells = [block for block in network.blocks if isinstance(block, Cell)]
        return Probe(network, random_inputs((16, 3, 16, 16)), cells)

    def cost(self, archs: Sequence[str]) -> pd.DataFrame:
        cells = self.codes(archs)
        n1, n3 = ((cells == self.ops.index(op)).sum(axis=1) for op in ("nor_conv_1x1", "nor_conv_3x3"))
        stem = 9 * 16 * self.input_shape[0]
        classes = self.task.get("num_classes", 10)
        stages = [(16 * 2**stage, pixels(self.input_shape, stage)) for stage in range(3)]  # width, pixels
        params = 72_224 + stem + 65 * classes + 28_000 * n1 + 243_040 * n3
        reductions = sum(14 * width**2 * area for width, area in stages[1:])
        edge = sum(5 * width**2 * area for width, area in stages)  # a 1x1 convolution in all 15 cells
        flops = stem * stages[0][1] + reductions + 64 * classes + edge * (n1 + 9 * n3)
        return pd.DataFrame({"params": params, "flops": flops}, index=list(archs))

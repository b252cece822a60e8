"""The DARTS space: a normal and a reduction cell, each of four nodes that sum two edges."""

import math
import re
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from trp_lightning.errors import InputError
from trp_lightning.spaces import genotypes
from trp_lightning.spaces.base import Edge, Features, SearchSpace
from trp_lightning.spaces.calling import random_inputs
from trp_lightning.spaces.genotypes import CELLS, OPS, TARGETS, Cell
from trp_lightning.spaces.networks.darts import NODES, DARTSNetwork, Pairs, cell_shapes
from trp_lightning.spaces.networks.layers import pixels
from trp_lightning.spaces.probe import Probe

WIDTH, DEPTH = 36, 20  # of the network that DARTS results are reported on

# The sets of operations that graph features are taken over, as 0/1 rows: each one alone, then families.
_FAMILIES = (*OPS, "pool", "sep", "dil", "conv", "conv|skip", "pool|skip", "")
_OP_SETS = np.array([[bool(re.search(family, op)) for op in OPS] for family in _FAMILIES])
_OP_INDEX = {op: index for index, op in enumerate(OPS)}


class DARTS(SearchSpace):
    name = "darts"
    size = math.prod(math.comb(node, 2) * len(OPS) ** 2 for node in NODES) ** len(CELLS)
    input_shape: Sequence[int] = (3, 32, 32)
    one_hot_size = len(OPS)
    costs_shown = None

    def parse(self, arch: str) -> tuple[Cell, Cell]:
        """The normal and the reduction cell: eight (op, input) pairs each, a node's two sorted by input."""
        return genotypes.read(arch)

    def format(self, structure: Sequence[Pairs]) -> str:
        return genotypes.write(structure)

    def canonical(self, arch: str) -> str:
        return self.format(list(map(genotypes.least_numbering, self.parse(arch))))

    def network_keys(self, archs: Sequence[str], dead_edges: bool = False) -> list[Hashable]:
        """No edge is ever dead, and renumbered nodes run the same layers."""
        return list(map(self.canonical, archs))

    def sample(self, count: int, rng: np.random.Generator) -> list[str]:
        inputs = [np.array(list(combinations(range(node), 2))) for node in NODES]
        archs: dict[str, None] = {}
        while (missing := count - len(archs)) > 0:
            shape = (missing, len(CELLS))
            sources = np.concatenate([rng.choice(options, shape) for options in inputs], axis=-1).tolist()
            ops = np.array(OPS, object)[rng.integers(len(OPS), size=(*shape, len(TARGETS)))].tolist()
            for genotype in zip(ops, sources, strict=True):
                cells = [list(zip(*cell, strict=True)) for cell in zip(*genotype, strict=True)]
                archs[self.format(cells)] = None
        return list(archs)

    def mutate(self, arch: str, rng: np.random.Generator) -> str:
        """Give one edge another operation or another input."""
        cells = [list(cell) for cell in self.parse(arch)]
        cell, edge = cells[rng.integers(len(CELLS))], int(rng.integers(len(TARGETS)))
        (op, source), (_, sibling) = cell[edge], cell[edge ^ 1]
        options = [(other, source) for other in OPS if other != op]
        options += [(op, other) for other in range(TARGETS[edge]) if other not in (source, sibling)]
        cell[edge] = options[rng.integers(len(options))]
        return self.format(cells)

    def edges(self, arch: str) -> dict[str, list[Edge]]:
        return {
            name: [Edge(source, target, op) for (op, source), target in zip(cell, TARGETS, strict=True)]
            for name, cell in zip(CELLS, self.parse(arch), strict=True)
        }

    def features(self, archs: Sequence[str]) -> Features:
        ops, sources = self._arrays(archs)
        slots = sources + [sum(range(2, target)) for target in TARGETS]  # numbers the 14 (node, source) edges
        code = np.zeros((len(ops), len(CELLS), sum(NODES) * len(OPS)), np.float32)
        np.put_along_axis(code, slots * len(OPS) + ops, 1, axis=-1)
        graph = _graph_features(ops, sources)
        return Features(*(np.concatenate([part[:, 0], part[:, 1]], axis=1) for part in (code, graph)))

    def cost(self, archs: Sequence[str]) -> pd.DataFrame:
        """Without the auxiliary head, which is dropped after training."""
        ops, sources = self._arrays(archs)
        # Each unit is a depthwise and a pointwise convolution and a norm; a strided skip has the last two.
        units = np.array([2 * ("sep" in op) + ("dil" in op) for op in OPS])[ops]
        taps = (units * np.array([25 if "5x5" in op else 9 for op in OPS])[ops]).sum(-1)
        pointwise = units.sum(-1)
        pointwise[:, 1] += ((ops[:, 1] == _OP_INDEX["skip_connect"]) & (sources[:, 1] < 2)).sum(-1)

        width, depth = self.task.get("width", WIDTH), self.task.get("depth", DEPTH)
        classes = self.task.get("num_classes", 10)
        stem = 9 * self.input_shape[0] * 3 * width
        halvings = 0
        params = np.full(len(ops), stem + 2 * 3 * width)
        flops = np.full(len(ops), stem * pixels(self.input_shape, 0))
        shapes = list(cell_shapes(width, depth))
        for in_widths, width, reduces, _ in shapes:
            kind, adapters = int(reduces), sum(in_widths) * width
            weights = taps[:, kind] * width + pointwise[:, kind] * width**2
            params += adapters + weights + (2 + pointwise[:, kind]) * 2 * width
            flops += adapters * pixels(self.input_shape, halvings)
            halvings += reduces
            flops += weights * pixels(self.input_shape, halvings)
        head = len(NODES) * width * classes
        return pd.DataFrame({"params": params + head + classes, "flops": flops + head}, index=list(archs))

    def build(
        self,
        arch: str,
        num_classes: int = 10,
        in_channels: int = 3,
        width: int = WIDTH,
        depth: int = DEPTH,
        auxiliary: bool = False,
    ) -> DARTSNetwork:
        if width < 1 or depth < 3:
            raise InputError(f"A DARTS network needs width 1 and depth 3 or more, not {width} and {depth}.")
        return DARTSNetwork(*self.parse(arch), num_classes, in_channels, width, depth, auxiliary)

    def probe(self, arch: str) -> Probe:
        small = self.build(arch, width=8, depth=5)
        return Probe(small, random_inputs((16, 3, 16, 16)), list(small.blocks))

    def _arrays(self, archs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Operation numbers and inputs, each shaped (architecture, cell, pair)."""
        pairs = [pair for arch in archs for cell in self.parse(arch) for pair in cell]
        shape = (len(archs), len(CELLS), len(TARGETS))
        ops = [_OP_INDEX[op] for op, _ in pairs]
        sources = [source for _, source in pairs]
        return np.array(ops, int).reshape(shape), np.array(sources, int).reshape(shape)


def _graph_features(ops: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each cell and set of operations: edges, edges that leave each input, longest path from each input.

    Mean degrees are left out: with a fixed number of nodes they repeat the count of edges.
    """
    ops, sources = ops.reshape(-1, len(TARGETS)), sources.reshape(-1, len(TARGETS))
    rows = np.arange(len(ops))
    used = _OP_SETS.T[ops]  # (cell, pair, set)
    counts = [(used & chosen[..., None]).sum(1) for chosen in (sources >= 0, sources == 0, sources == 1)]

    unreached = np.int8(-100)
    longest = np.full((NODES.stop, len(ops), 2, len(_OP_SETS)), unreached)  # (node, cell, input, set)
    longest[0, :, 0] = longest[1, :, 1] = 0
    for pair, target in enumerate(TARGETS):
        through = np.where(used[:, pair, None], longest[sources[:, pair], rows] + 1, unreached)
        np.maximum(longest[target], through, out=longest[target])
    columns = np.concatenate(
        [*counts, longest[:, :, 0].max(0), longest[:, :, 1].max(0)], axis=1, dtype=np.float32
    )
    return columns.reshape(-1, len(CELLS), columns.shape[1])

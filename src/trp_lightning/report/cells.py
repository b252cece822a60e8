"""Lays an architecture's graphs out for the template: nodes in a row, each operation an arc between two."""

from typing import NamedTuple

from trp_lightning.report.plots import COLOURS
from trp_lightning.spaces.base import Edge

WIDTH, MARGIN = 340, 16
RISE = 19  # pixels by which an arc rises for each node that it spans


class Arc(NamedTuple):
    start: float
    end: float
    rise: float  # above the row of nodes; below it if negative
    op: str


class Drawing(NamedTuple):
    nodes: list[float]
    arcs: list[Arc]
    above: float
    below: float


def is_chain(edges: list[Edge]) -> bool:
    """A chain of modules or of a user's choices reads better as a list."""
    return all(edge.target == edge.source + 1 for edge in edges)


def draw(edges: list[Edge]) -> Drawing:
    """Arcs go above and below in turn, so that few cross. An edge with no operation is left out."""
    count = 1 + max(edge.target for edge in edges)
    nodes = [MARGIN + node * (WIDTH - 2 * MARGIN) / (count - 1) for node in range(count)]
    arcs = []
    for source, target, op in edges:
        if op != "none":
            rise = 0 if target == source + 1 else RISE * (target - source) - 8
            arcs.append(Arc(nodes[source], nodes[target], -rise if source % 2 else rise, op))
    rises = [0, *(arc.rise for arc in arcs)]
    return Drawing(nodes, arcs, max(rises) + MARGIN, MARGIN - min(rises))


def colours(drawings: list[Drawing]) -> dict[str, str]:
    """One for each operation in any of the drawings."""
    return dict(zip(sorted({arc.op for drawing in drawings for arc in drawing.arcs}), COLOURS, strict=False))

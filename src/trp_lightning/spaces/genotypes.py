"""Reads and writes DARTS genotypes."""

import re
from ast import literal_eval
from collections.abc import Sequence
from functools import cache
from itertools import permutations
from typing import Any

from trp_lightning.errors import InputError, require_one_of
from trp_lightning.spaces.networks import darts as network
from trp_lightning.spaces.networks.darts import NODES, Pairs

Cell = tuple[tuple[str, int], ...]

OPS = tuple(network.OPS)  # NASLib numbers them in this order too
CELLS = ("normal", "reduce")
TARGETS = [node for node in NODES for _ in range(2)]  # the node that each of a cell's eight pairs feeds
MAX_LENGTH = 10_000  # a genotype has about 420 characters

_GENOTYPE = re.compile(
    r"Genotype\(normal=\[([^=]*)\],normal_concat=([^=]*),reduce=\[([^=]*)\],reduce_concat=([^=]*?),?\)"
)
_PAIR = re.compile(r"\('(\w+)',(-?[0-9]{1,9})\),?")
_NODE = re.compile(r"\[(\([^()]*\),\([^()]*\)),?\]")  # pt.darts prints one inner list a node
_NASLIB = re.compile(r"[(\[]{3}[0-9][0-9,()\[\]]*")
_CONCATS = ("[2,3,4,5]", "[2,3,4,5,]", "(2,3,4,5)", "range(2,6)")


def read(arch: Any) -> tuple[Cell, Cell]:
    """A flat or nested genotype, or NASLib's tuple: as text, or as the object that prints so."""
    arch = str(arch) if isinstance(arch, tuple | list) else arch
    if not isinstance(arch, str):
        raise InputError(f"A DARTS genotype must be text, not {type(arch).__name__}.")
    if len(arch) > MAX_LENGTH:
        raise InputError(f"A DARTS genotype has at most {MAX_LENGTH:,} characters, not {len(arch):,}.")
    text = re.sub(r"np\.u?int\d+\((\d+)\)", r"\1", "".join(arch.replace('"', "'").split()))
    if match := _GENOTYPE.fullmatch(text):
        return _read_cell("normal", *match.group(1, 2)), _read_cell("reduce", *match.group(3, 4))
    if not _NASLIB.fullmatch(text):
        raise InputError(
            f"{arch[:60]!r} is not a DARTS genotype. Write Genotype(normal=[('sep_conv_3x3', 0), ...], "
            "normal_concat=[2, 3, 4, 5], reduce=[...], reduce_concat=[2, 3, 4, 5])."
        )
    try:
        normal, reduce = ([(OPS[op], int(source)) for source, op in cell] for cell in literal_eval(text))
    except SyntaxError, ValueError, TypeError, IndexError, MemoryError, RecursionError:
        raise InputError(f"{arch[:60]!r} is not NASLib's tuple of two cells of (input, op) pairs.") from None
    return _checked("normal", normal), _checked("reduce", reduce)


def write(cells: Sequence[Pairs]) -> str:
    normal, reduce = (", ".join([f"('{op}', {source})" for op, source in _sorted(cell)]) for cell in cells)
    concat = "[2, 3, 4, 5]"
    return f"Genotype(normal=[{normal}], normal_concat={concat}, reduce=[{reduce}], reduce_concat={concat})"


def least_numbering(cell: Cell) -> Cell:
    """Renumbering nodes only reorders a cell's output channels, so the least numbering stands for all."""
    orders = _renumberings(tuple(source for _, source in cell))
    return min(tuple((cell[pair][0], source) for pair, source in order) for order in orders)


@cache
def _renumberings(sources: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """For each order of the nodes in which edges still run forward: each pair's old place and new input."""
    found = []
    for order in permutations(NODES):
        number = {old: new for new, old in enumerate((0, 1, *order))}
        pairs = [(pair, number[sources[pair]]) for node in order for pair in (2 * node - 4, 2 * node - 3)]
        if all(source < target for (_, source), target in zip(pairs, TARGETS, strict=True)):
            found.append(_sorted(pairs))
    return found


def _read_cell(name: str, text: str, concat: str) -> Cell:
    if concat not in _CONCATS:
        raise InputError(f"The genotype's {name}_concat is {concat[:40]}; in this space it is [2, 3, 4, 5].")
    parts = _PAIR.split(_NODE.sub(r"\1", text))  # what lies before a pair, its op, its input, and so on
    if stray := "".join(parts[::3]):
        raise InputError(
            f"Cannot read {stray[:40]!r} in the {name} cell. Write pairs like ('sep_conv_3x3', 0)."
        )
    return _checked(name, list(zip(parts[1::3], map(int, parts[2::3]), strict=True)))


def _checked(name: str, pairs: Pairs) -> Cell:
    if len(pairs) != len(TARGETS):
        raise InputError(f"The {name} cell has {len(pairs)} pairs; it needs 8, two for each node.")
    for (op, source), node in zip(pairs, TARGETS, strict=True):
        if op not in network.OPS:
            require_one_of(f"operation in the {name} cell:", op[:40], OPS)
        if not 0 <= source < node:
            raise InputError(f"Node {node} of the {name} cell has input {source}; use 0 to {node - 1}.")
    for node, first, second in zip(NODES, pairs[::2], pairs[1::2], strict=True):
        if first[1] == second[1]:
            raise InputError(
                f"Node {node} of the {name} cell has input {first[1]} twice; use two different ones."
            )
    return _sorted(pairs)


def _sorted(cell: Sequence[tuple[Any, int]]) -> tuple[Any, ...]:
    """Each node's two pairs in the order of their inputs."""
    pairs: tuple[Any, ...] = ()
    for first, second in zip(cell[::2], cell[1::2], strict=True):
        pairs += (first, second) if first[1] < second[1] else (second, first)
    return pairs

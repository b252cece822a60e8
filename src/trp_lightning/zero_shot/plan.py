"""Decides how many networks are scored, and on how large a batch.

It goes by counted work and never by the clock, so a study scores the same networks on any machine.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from trp_lightning.errors import InputError
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.counting import Profile, profile
from trp_lightning.spaces.placement import BYTES_PER_PARAMETER, MAX_PARAMETERS, isolated
from trp_lightning.spaces.probe import BATCH_SIZE

BUDGET = 100  # seconds of one core
FEWEST, MOST = 8, 1000  # networks
ENOUGH = 128  # the batch, and then the inputs, shrink until this many fit in the budget
PILOT = 8  # networks whose work is counted
BATCH_SIZES = (BATCH_SIZE, 8, 4)
LEAST_SIDE, LEAST_TOKENS = 56, 32  # of inputs that are cut down
MAX_BATCH_BYTES = 2 * 2**30
BYTES_PER_ACTIVATION = 12
RECHECK_BUDGET, FEWEST_RECHECKED, MOST_RECHECKED = 2, 2, 64


class Plan(NamedTuple):
    networks: int
    batch_size: int
    seconds: float  # for one network
    memory: float  # bytes for the largest of the pilot
    pilot: list[Profile]
    profile: Callable[[str], Profile]

    @property
    def rechecked(self) -> int:
        """How many networks are scored afresh to check a cache."""
        return int(np.clip(RECHECK_BUDGET / self.seconds, FEWEST_RECHECKED, MOST_RECHECKED))


def seconds(counted: Profile, batch_size: int) -> float:
    """The time of one core for a network's data-free metrics. ``experiments/scoring.py`` checks it."""
    each_input = 2.5e-10 * counted.flops + 2e-8 * counted.activations
    return 0.005 + 6e-4 * counted.operations + 6e-8 * counted.params + batch_size * each_input


def make_plan(
    archs: Sequence[str],
    profile: Callable[[str], Profile],
    sample_size: int | None,
    batch_sizes: Sequence[int],
    passes: float = 1,
    enough: int = ENOUGH,
) -> Plan:
    """``batch_sizes`` descend. ``passes`` is the work in units of the data-free metrics."""
    pilot, errors = [], []
    with isolated():
        for arch in archs:
            try:
                if (counted := profile(arch)).params > MAX_PARAMETERS:
                    raise InputError(f"{arch} has {counted.params:,} parameters, too many to score here.")
                pilot.append(counted)
            except InputError as error:
                errors.append(str(error))
            if len(pilot) == PILOT:
                break
    if not pilot:
        raise InputError(errors[0] if errors else "There are no architectures to score.")
    for batch_size in batch_sizes:
        each = passes * float(np.mean([seconds(counted, batch_size) for counted in pilot]))
        batch_bytes = batch_size * BYTES_PER_ACTIVATION * max(counted.activations for counted in pilot)
        if batch_bytes <= MAX_BATCH_BYTES and each * min(enough, len(archs)) <= BUDGET:
            break
    if batch_bytes > MAX_BATCH_BYTES and batch_size > 2:  # slowness never takes the batch so low
        return make_plan(archs, profile, sample_size, [2], passes)
    count = min(sample_size or int(np.clip(BUDGET / each, FEWEST, MOST)), len(archs))
    memory = batch_bytes + BYTES_PER_PARAMETER * max(counted.params for counted in pilot)
    return Plan(count, batch_size, each, memory, pilot, profile)


def plan_probes(
    space: SearchSpace, archs: Sequence[str], sample_size: int | None
) -> tuple[SearchSpace, Plan]:
    """The plan for the data-free metrics, and the space with smaller inputs if it needs and takes them."""

    def of_probe(arch: str) -> Profile:
        probe = space.probe(arch)
        return profile(arch, probe.network, probe.first(2))

    if type(space).probe is not SearchSpace.probe:  # its author has shrunk it already
        return space, make_plan(archs, of_probe, sample_size, [BATCH_SIZE])
    plan = make_plan(archs, space.profile, sample_size, BATCH_SIZES)
    while plan.seconds * min(ENOUGH, len(archs)) > BUDGET and (shape := _halved(space)):
        smaller = space.for_task(input_shape=shape, in_channels=None)
        if not _same_networks(space, smaller, covering(space, archs, PILOT)):
            break
        space = smaller
        plan = make_plan(archs, smaller.profile, sample_size, BATCH_SIZES)
    return space, plan


def _halved(space: SearchSpace) -> tuple[int, ...] | None:
    """An image of half the height and width, or half as many tokens."""
    shape = () if space.example_inputs is not None else tuple(space.input_shape or ())
    if space.vocab_size:
        return (shape[0] // 2,) if len(shape) == 1 and shape[0] >= 2 * LEAST_TOKENS else None
    if len(shape) == 3 and min(shape[1:]) >= 2 * LEAST_SIDE:
        return shape[0], shape[1] // 2, shape[2] // 2
    return None


@isolated()
def _same_networks(space: SearchSpace, smaller: SearchSpace, archs: list[str]) -> bool:
    """Whether those that run on the full inputs also run on the smaller, with as many parameters."""

    def params(of: SearchSpace, arch: str) -> float | None:
        with suppress(InputError):
            return of.profile(arch).params
        return None

    return all(params(space, arch) == params(smaller, arch) for arch in archs)


def covering(space: SearchSpace, archs: Sequence[str], count: int) -> list[str]:
    """A few architectures that hold every value of every choice, as far as so few can."""
    code, graph = space.features(archs)
    ends = np.hstack([graph == graph.min(axis=0), graph == graph.max(axis=0)])
    holds = np.hstack([code > 0, ends]).astype(np.float32)  # architecture x value
    weights, chosen = np.ones(holds.shape[1]), list[int]()
    for _ in range(min(count, len(archs))):
        gains = holds @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        weights[holds[chosen[-1]] > 0] /= 16
    return [archs[index] for index in chosen]

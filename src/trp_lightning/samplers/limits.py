"""Finds architectures within size limits that few of a vast space meet."""

from heapq import nsmallest

import numpy as np

from trp_lightning.errors import InputError
from trp_lightning.spaces import SearchSpace

WANTED = 2000  # architectures; a sample with fewer within the limits is added to
POPULATION, CHILDREN, PATIENCE = 16, 128, 12  # of the descent; it gives up after so many idle generations
WALKERS, STEPS = 100, 100


def search_within(
    space: SearchSpace, limits: dict[str, float], sample: list[str], wanted: int, rng: np.random.Generator
) -> list[str]:
    """Those of the ``sample`` that are within the limits, and more from random walks that stay within."""
    found = dict.fromkeys(np.array(sample, object)[space.within(sample, **limits)])
    if len(found) >= wanted:
        return list(found)
    found = found or dict.fromkeys(_descend(space, limits, sample, rng))
    walkers = np.resize(np.array(list(found), object), WALKERS)
    for _ in range(STEPS):
        steps = np.array([space.mutate(arch, rng) for arch in walkers], object)
        walkers = np.where(space.within(list(steps), **limits), steps, walkers)
        found |= dict.fromkeys(walkers)
        if len(found) >= wanted:
            break
    return list(found)


def _descend(
    space: SearchSpace, limits: dict[str, float], sample: list[str], rng: np.random.Generator
) -> list[str]:
    """Evolve the smallest networks until a population of them is within the limits, or none gets smaller."""
    sizes, idle = _sizes(space, limits, sample), 0
    while True:
        parents = nsmallest(POPULATION, reversed(sizes), key=sizes.__getitem__)  # of equals, the newest
        if sizes[parents[-1]] <= (1, 1) or idle == PATIENCE:
            break
        children = {
            space.mutate(parents[index], rng): None for index in rng.integers(len(parents), size=CHILDREN)
        }
        sizes |= _sizes(space, limits, [child for child in children if child not in sizes])
        idle = idle + 1 if min(sizes.values()) == sizes[parents[0]] else 0
    if within := [arch for arch in parents if sizes[arch] <= (1, 1)]:
        return within
    raise none_within(space, limits, parents)


def _sizes(space: SearchSpace, limits: dict[str, float], archs: list[str]) -> dict[str, tuple[float, float]]:
    """Parameters, then FLOPs, as multiples of their limits and at least 1. A network too large is not run."""
    ratios = np.ones((len(archs), 2))
    if "params" in limits:
        ratios[:, 0] = space.params(archs) / limits["params"]
    if "flops" in limits and (small := np.flatnonzero(ratios[:, 0] <= 1).tolist()):
        ratios[small, 1] = space.cost([archs[index] for index in small]).flops / limits["flops"]
    ratios = np.nan_to_num(ratios, nan=np.inf).clip(min=1)
    return {arch: (params, flops) for arch, (params, flops) in zip(archs, ratios.tolist(), strict=True)}


def none_within(space: SearchSpace, limits: dict[str, float], archs: list[str]) -> InputError:
    """The error that names the closest of some architectures."""
    sizes = _sizes(space, limits, archs)
    arch = min(sizes, key=sizes.__getitem__)
    name, ratio = ("params", sizes[arch][0]) if sizes[arch][0] > 1 else ("flops", sizes[arch][1])
    bounds = " and ".join(f"max_{name}={limit:g}" for name, limit in limits.items())
    return InputError(
        f"No candidate is within {bounds}. The closest has {name}={ratio * limits[name]:,.0f}: {arch}"
    )

"""Scores many networks: on all cores or a GPU, through a cache that is checked before it is trusted."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from trp_lightning.errors import InputError, describe_error
from trp_lightning.files import cache_dir, cached_rows, digest
from trp_lightning.memory import get_total_memory
from trp_lightning.plugins import source_of
from trp_lightning.runtime import clear_gpu
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.placement import isolated
from trp_lightning.zero_shot.plan import Plan, covering
from trp_lightning.zero_shot.workers import Row, count_cores, score_in_workers

VERSION = 4  # raise it when a formula changes, so that cached scores are computed again
RECOUNTED = 16  # networks whose size checks a cache, where scoring so many is too slow
MIN_SECONDS_FOR_GPU = 0.2  # of one core for one network

type Score = Callable[[str, torch.device, dict[str, str]], dict[str, float]]  # notes its errors in the last

log = logging.getLogger(__name__)


def score_networks(
    space: SearchSpace, archs: Sequence[str], score: Score, plan: Plan, cache_key: object = None
) -> pd.DataFrame:
    """One row an architecture whose network runs. Without a ``cache_key`` nothing is cached.

    Some networks are always scored afresh, and their scores name the cache file. So after a change to
    anything that they depend on, the old file is simply not found.
    """
    if plan.memory > get_total_memory():
        raise InputError(
            f"The zero-shot metrics of these networks need about {plan.memory / 2**30:.0f} GB, more than "
            "this process may use. Give the space smaller inputs, or set max_params."
        )
    compute = partial(_compute, score, plan)
    if cache_key is None:
        rows = dict(compute(list(archs)))
    else:
        checked = covering(space, archs, max(plan.rechecked, RECOUNTED))
        rows = dict(compute(checked[: plan.rechecked]))
        evidence: list[Any] = [
            {arch: row.get("scores") for arch, row in rows.items()},
            source_of(space.builder),  # an edit may touch only networks that are not scored afresh
        ]
        for arch in checked[plan.rechecked :]:
            with suppress(InputError), isolated():
                evidence.append(plan.profile(arch))
        name = digest(VERSION, space.identity(), cache_key, plan.batch_size, evidence)
        others = [arch for arch in archs if arch not in rows]
        rows |= cached_rows(cache_dir("scores") / f"{name}.jsonl", others, compute, _is_lasting)
    return _table({arch: rows[arch] for arch in archs})


def _compute(score: Score, plan: Plan, archs: list[str]) -> Iterator[tuple[str, Row]]:
    uses_gpu = torch.cuda.is_available() and plan.seconds > MIN_SECONDS_FOR_GPU
    score_row = partial(_score_on_gpu if uses_gpu else _score_on_cpu, score)
    max_worker_count = 1 if uses_gpu else count_cores()
    rows = score_in_workers(score_row, archs, max_worker_count, plan.seconds, plan.memory)
    yield from tqdm(rows, "Zero-shot metrics", len(archs), leave=False, unit="net", disable=None, delay=1)
    if uses_gpu:
        clear_gpu()


def _score_on_cpu(score: Score, arch: str) -> tuple[str, Row]:
    errors: dict[str, str] = {}
    try:
        with isolated():
            return arch, {"scores": score(arch, torch.device("cpu"), errors), "errors": errors}
    except InputError as error:
        return arch, {"failure": str(error)}
    except Exception as error:
        return arch, {"failure": f"{arch} failed ({describe_error(error)})."}


def _score_on_gpu(score: Score, arch: str) -> tuple[str, Row]:
    """A network that fails there, as for lack of memory or with a tensor on the CPU, is scored on the CPU."""
    errors: dict[str, str] = {}
    with suppress(Exception), isolated(), _reproducible_cuda():
        scores = score(arch, torch.device("cuda"), errors)
        if not re.search("(?i)memory|device", str(errors)):
            return arch, {"scores": scores, "errors": errors}
    return _score_on_cpu(score, arch)


@contextmanager
def _reproducible_cuda() -> Iterator[None]:
    """Seed the CUDA generator and make cuDNN deterministic, so that the scores can name a cache file.

    ``torch.backends.cudnn.flags`` is not used, since it also rewrites the user's TF32 settings.
    """
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([torch.cuda.current_device()]))
        stack.enter_context(torch.autocast("cuda", enabled=False))
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.deterministic = True
        cudnn.benchmark = False
        torch.cuda.manual_seed(0)
        yield


def _is_lasting(row: Row) -> bool:
    """A failed build, or a lack of memory, may not happen again."""
    return "scores" in row and not re.search("(?i)memory", str(row["errors"]))


def _table(rows: dict[str, Row]) -> pd.DataFrame:
    failures = [row["failure"] for row in rows.values() if "failure" in row]
    if len(failures) == len(rows):
        raise InputError(failures[0])
    if failures:
        log.warning(
            "%d of %d networks have no zero-shot metrics. The first: %s",
            len(failures),
            len(rows),
            failures[0],
        )
    errors = {name: cause for row in rows.values() for name, cause in row.get("errors", {}).items()}
    for name, cause in errors.items():
        log.warning("The metric %s is left out where it fails (%s).", name, cause)
    scores = {arch: row["scores"] for arch, row in rows.items() if "scores" in row}
    return pd.DataFrame(list(scores.values()), pd.Index(list(scores), name="arch"), dtype=float)

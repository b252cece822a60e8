"""Where a training step's time goes: eager or as a CUDA graph, compiled or not, alone or beside other trials.

The step is that of the ``paper`` recipe, outside Lightning. ``evaluator=train`` runs it eagerly.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from experiments.gpu.throughput import QUICK_RECIPE
from experiments.harness import FIRST_SEED
from experiments.plain_loop import build_network, compute_loss
from experiments.trainer_speed import DARTS_V2
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space
from trp_lightning.training.augment import augment

WARM_UP_STEP_COUNT = 2  # they allocate the momentum, and let cuDNN select its algorithms
TIMED_STEP_COUNT = 30
ARCHS = {
    "darts": DARTS_V2,
    "nasbench201": get_space("nasbench201").sample(1, np.random.default_rng(FIRST_SEED))[0],
}

type Step = Callable[[], None]


class Variant(NamedTuple):
    stream_count: int = 1  # of trials, each with its own graph; 0 is one trial without a graph
    uses_bfloat16: bool = True
    memory_format: torch.memory_format = torch.channels_last
    is_compiled: bool = False


VARIANTS = {
    "eager": Variant(stream_count=0),
    "CUDA graph": Variant(),
    "CUDA graph, float32": Variant(uses_bfloat16=False),
    "CUDA graph, channels first": Variant(memory_format=torch.contiguous_format),
    "CUDA graphs on 4 streams": Variant(stream_count=4),
    "CUDA graphs on 8 streams": Variant(stream_count=8),
}
COMPILED_VARIANTS = {"compiled, CUDA graph": Variant(is_compiled=True)}


def create_step(evaluator: TrainEvaluator, arch: str, variant: Variant) -> Step:
    """Return a function that augments one batch and updates a new network with fused SGD."""
    recipe = evaluator.recipe
    device = evaluator.devices[0]
    network = build_network(evaluator, arch).to(device, memory_format=variant.memory_format)
    batch = evaluator.data.train.first(recipe.batch_size)
    images, labels = (torch.from_numpy(array).to(device) for array in batch)
    mean, std = (torch.tensor(values, device=device).view(-1, 1, 1) for values in evaluator.data.moments)
    keep_probability = torch.tensor(1 - recipe.drop_path, device=device)
    optimizer = torch.optim.SGD(
        network.parameters(),
        recipe.learning_rate,
        recipe.momentum,
        weight_decay=recipe.weight_decay,
        fused=True,
    )
    loss_function = torch.compile(compute_loss) if variant.is_compiled else compute_loss

    def run_step() -> None:
        inputs = augment(images, mean, std, recipe).contiguous(memory_format=variant.memory_format)
        with torch.autocast(device.type, torch.bfloat16, variant.uses_bfloat16, cache_enabled=False):
            loss = loss_function(network, inputs, labels, keep_probability, recipe)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
        optimizer.step()

    return run_step


class CapturedStep:
    """A step as a CUDA graph on its own stream. It keeps ``step``, whose tensors the graph reads."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            run_steps([step], WARM_UP_STEP_COUNT)
        with torch.cuda.graph(self.graph, stream=self.stream):
            step()

    def __call__(self) -> None:
        with torch.cuda.stream(self.stream):
            self.graph.replay()


def run_steps(steps: Sequence[Step], repeat_count: int) -> float:
    """Return the seconds until the device has finished them."""
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        for step in steps:
            step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def measure_variant(evaluator: TrainEvaluator, arch: str, variant: Variant, step_count: int) -> dict:
    start_time = time.perf_counter()
    if variant.stream_count:
        steps = [CapturedStep(create_step(evaluator, arch, variant)) for _ in range(variant.stream_count)]
    else:
        steps = [create_step(evaluator, arch, variant)]
    run_steps(steps, WARM_UP_STEP_COUNT)
    setup_seconds = (time.perf_counter() - start_time) / len(steps)
    step_seconds = run_steps(steps, step_count) / (step_count * len(steps))
    return {"set-up of a trial, s": round(setup_seconds, 1), "step, ms": round(1000 * step_seconds, 2)}


def measure_variants(
    variants: dict[str, Variant], images: Path, work_directory: Path, is_quick: bool
) -> pd.DataFrame:
    recipe = QUICK_RECIPE if is_quick else "paper"
    rows = {}
    for space_name, arch in ARCHS.items():
        evaluator = TrainEvaluator(get_space(space_name), None, work_directory, recipe, images, devices=1)
        for name, variant in variants.items():
            if torch.cuda.is_available() or not variant.stream_count:
                step_count = 1 if is_quick else TIMED_STEP_COUNT
                rows[space_name, name] = measure_variant(evaluator, arch, variant, step_count)
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["space", "variant"]))


def measure_step_variants(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    return measure_variants(VARIANTS, images, work_directory, is_quick)


def measure_compilation(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    """Every candidate compiles again, so the set-up time counts for each."""
    return measure_variants(COMPILED_VARIANTS, images, work_directory, is_quick)

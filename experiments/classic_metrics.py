"""Checks the 13 classic metrics against NAS-Bench-Suite-Zero's released scores, and times them.

    python -m experiments.classic_metrics IMAGES REFERENCE [--quick]

IMAGES is CIFAR-10 in any form that evaluator.data takes. REFERENCE is a CSV file of the released scores,
with the columns arch, cifar10/val_acc and zc/cifar10/<metric>. An interrupted run resumes.
"""

import argparse
import copy
import json
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import torch

from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.files import cache_dir, digest, replacing
from trp_lightning.spaces import get_space
from trp_lightning.spaces.probe import Probe
from trp_lightning.zero_shot import classic, metrics, passes

SPACE = get_space("nasbench201")
PREFIX = "zc/cifar10/"


def agreement(reference: pd.DataFrame, batch: tuple) -> dict:
    """Spearman correlations of our scores with the released ones, and of both with accuracy."""
    code = [Path(module.__file__).read_text("utf-8") for module in (classic, metrics, passes)]
    rows = {}
    for arch in reference.index:
        path = cache_dir("experiments/classic_metrics") / f"{digest(arch, batch[0].numpy(), code)}.json"
        if not path.exists():
            torch.manual_seed(int(digest(arch)[:8], 16))
            with replacing(path) as partial:
                partial.write_text(json.dumps(classic.classic_scores(SPACE.build(arch), *batch)))
        rows[arch] = json.loads(path.read_text())
    ours, accuracy = pd.DataFrame(rows).T, reference["cifar10/val_acc"]
    released = reference[PREFIX + ours.columns].set_axis(ours.columns, axis=1).replace(-1e8, np.nan)
    pairs = {"with_released": (ours, released), "ours_with_accuracy": (ours, accuracy)}
    pairs["released_with_accuracy"] = (released, accuracy)
    table = pd.DataFrame({name: a.corrwith(b, method="spearman") for name, (a, b) in pairs.items()})
    exact = int((ours.params == (released.params * 1e6).round()).sum())
    return {"cells": len(ours), "exact_params": exact, "spearman": table.round(3).to_dict("index")}


def l2_norm_noise(reference: pd.DataFrame) -> dict:
    """How well l2_norm agrees with itself under other initial weights."""
    torch.manual_seed(0)
    networks = ((SPACE.build(arch) for _ in range(8)) for arch in reference.index)
    scores = [
        [metrics.l2_norm(passes.Passes(Probe(n, torch.empty(0), []))) for n in draws] for draws in networks
    ]
    draws = pd.DataFrame(scores, reference.index)
    released = reference[PREFIX + "l2_norm"]
    return {
        "spearman_between_seeds": round(draws[0].corr(draws[1], method="spearman"), 3),
        "pearson_with_released": round(draws[0].corr(released), 5),
        "spearman_of_the_mean_of_8_with_released": round(draws.mean(axis=1).corr(released, "spearman"), 3),
    }


def one_pass_each(network: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> None:
    """Each metric on its own copy of the network, running only the passes that it needs."""
    for name, metric in classic.CLASSIC_METRICS.items():
        own = copy.deepcopy(network)
        if name in ("fisher", "grasp", "epe_nas", "jacov", "zen"):
            shared = classic.ClassicPasses(own, inputs, targets)
        else:
            shared = passes.Passes(Probe(own, inputs, []), targets)
        # Only nwot pays for counting the activations' signs.
        with nullcontext() if name == "nwot" else patch.object(passes, "ACTIVATIONS", ()):
            metric(shared)


def speed(archs: list[str], batch: tuple) -> dict:
    """Seconds of CPU time an architecture, building the network included."""
    ways = {
        "one_pass_each": lambda arch: one_pass_each(SPACE.build(arch), *batch),
        "shared": lambda arch: classic.classic_scores(SPACE.build(arch), *batch),
        "data_free": lambda arch: metrics.data_free_scores(SPACE.probe(arch)),
    }
    ways["data_free"](archs[0])  # the first call imports parts of torch
    seconds = dict.fromkeys(ways, 0.0)
    for arch in archs:
        for name, way in ways.items():
            start = time.process_time()
            way(arch)
            seconds[name] += (time.process_time() - start) / len(archs)
    return {"cells": len(archs), "seconds": {name: round(value, 3) for name, value in seconds.items()}}


def memory(count: int) -> dict:
    """Resident megabytes after each tenth of the architectures."""
    resident = {}
    for done, arch in enumerate(SPACE.sample(count, np.random.default_rng(0)), 1):
        metrics.data_free_scores(SPACE.probe(arch))
        if done % (count // 10) == 0:
            resident[done] = round(psutil.Process().memory_info().rss / 1e6)
    return resident


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--quick", action="store_true", help="a tiny version, which writes no result file")
    args = parser.parse_args()
    cells, timed, scored, batch_size = (4, 1, 10, 4) if args.quick else (200, 6, 1000, 64)

    torch.set_num_threads(1)
    reference = pd.read_csv(args.reference, index_col="arch").dropna(subset=PREFIX + "params")
    reference = reference.sample(cells, random_state=0)
    batch = TrainEvaluator(SPACE, None, ".", "cpu", args.images).batch(batch_size)
    parts = {
        "memory_mb": lambda: memory(scored),
        "speed": lambda: speed(list(reference.index[:timed]), batch),
        "agreement": lambda: agreement(reference, batch),
        "l2_norm_noise": lambda: l2_norm_noise(reference),
    }
    result = {}
    for name, part in parts.items():
        result[name] = part()
        print(name, json.dumps(result[name], indent=1), flush=True)
    if not args.quick:
        (Path(__file__).parent / "results/classic_metrics.json").write_text(
            json.dumps(result, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()

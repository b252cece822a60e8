"""Times the zero-shot metrics on spaces of several sizes, and measures how few networks suffice.

python -m experiments.scoring time [SPACE ...]    the default scoring, with an empty cache and again
python -m experiments.scoring each [SPACE ...]    seconds for one network, measured and planned
python -m experiments.scoring few                 tau after 16 labels, by the number of scored networks
python -m experiments.scoring spaces              sampling, listing and counting, up to the limits
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
import pandas as pd
import torch
from scipy.stats import kendalltau, sem
from torch import nn

from trp_lightning import ChoiceSpace, Float, Int, Study
from trp_lightning.benchmarks import load_table
from trp_lightning.runtime import reproducible
from trp_lightning.spaces import get_space
from trp_lightning.zero_shot import plan
from trp_lightning.zero_shot.metrics import data_free_scores
from trp_lightning.zero_shot.plan import plan_probes
from trp_lightning.zero_shot.tables import metric_scores


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = unit(inputs, width, 1).append(nn.ReLU()) + unit(width, width, 3, stride).append(
            nn.ReLU()
        )
        self.branch += unit(width, 4 * width, 1)
        self.shortcut = (
            nn.Identity() if (inputs, stride) == (4 * width, 1) else unit(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


def resnet(config: dict, num_classes: int = 1000) -> nn.Module:
    """ResNet-50 has width 64 and the depths 3, 4, 6 and 3."""
    inputs = config["width"]
    network = nn.Sequential(unit(3, inputs, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for stage in range(4):
        for block in range(config[f"depth{stage}"]):
            network.append(Bottleneck(inputs, config["width"] * 2**stage, 2 if stage and not block else 1))
            inputs = 4 * config["width"] * 2**stage
    return network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, num_classes)])


class GPT(nn.Module):
    """GPT-2 small has width 768 and depth 12."""

    def __init__(self, config: dict) -> None:
        super().__init__()
        width = config["width"]
        self.tokens, self.positions = nn.Embedding(50257, width), nn.Embedding(128, width)
        options = {"activation": "gelu", "batch_first": True, "norm_first": True, "dropout": 0}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, config["heads"], config["ratio"] * width, **options)
            for _ in range(config["depth"])
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 50257, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(ids.shape[1]), is_causal=True)
        return self.head(self.norm(x))


def mlp(config: dict) -> nn.Module:
    widths = [20, *(config[f"width{layer}"] for layer in range(config["depth"]))]
    blocks = [nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*blocks, nn.Linear(widths[-1], 10))


DEPTHS = {"depth0": [2, 3, 4], "depth1": [3, 4, 5], "depth2": [4, 6, 8], "depth3": [2, 3, 4]}
WIDTHS = {f"width{layer}": [16, 32, 64, 128, 256] for layer in range(6)}
SIZES = {"width": [512, 640, 768], "depth": [8, 10, 12], "heads": [4, 8, 16], "ratio": [2, 4]}
SPACES = {
    "mlp": ChoiceSpace({"depth": [1, 2, 3, 4, 5, 6], **WIDTHS}, mlp, (20,)),
    "small_resnet": ChoiceSpace({"width": [8, 12, 16, 24], **DEPTHS}, resnet, (3, 64, 64)),
    "resnet50": ChoiceSpace({"width": [48, 56, 64, 72, 80], **DEPTHS}, resnet, (3, 224, 224)),
    "gpt": ChoiceSpace(SIZES, GPT, (128,), vocab_size=50257),
}


def timed(label: str, work: Callable[[], object]) -> None:
    """CPU time includes the worker processes. Memory is the peak so far of any one process."""
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    rows = len(work())
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"{label}: {rows:,} rows, {time.perf_counter() - start:.1f} s, "
        f"{sum(os.times()[:4]) - cpu:.1f} s of CPU, {peak / 2**20:.1f} GB",
        flush=True,
    )


def whole(names: list[str]) -> None:
    for name in names:
        with tempfile.TemporaryDirectory() as os.environ["TRP_CACHE_DIR"]:
            for cache in "empty cache", "cached":
                timed(f"{name}, {cache}", lambda name=name: metric_scores(SPACES[name]))


def each(names: list[str]) -> None:
    with reproducible(seed=0):
        data_free_scores(SPACES["mlp"].probe(SPACES["mlp"].enumerate()[0]))  # loads parts of torch
        for name in names:
            archs = SPACES[name].sample(1000, np.random.default_rng(0))
            space, chosen = plan_probes(SPACES[name], archs, None)
            start, probe = time.process_time(), space.probe(archs[0])
            data_free_scores(probe._replace(inputs=probe.first(chosen.batch_size)))
            seconds = time.process_time() - start
            planned = plan.seconds(chosen.pilot[0], chosen.batch_size)
            print(
                f"{name}: {seconds:.3f} s ({planned:.3f} planned), {chosen.batch_size} x {space.input_shape}"
            )


def few(labels: int = 16, samples: int = 3, label_sets: int = 4) -> None:
    """Each sample of scored networks is tried with several sets of random labels, the same for all counts."""
    tasks = {"nasbench201": "cifar10", "transnas_micro": "class_scene", "transnas_macro": "class_scene"}
    rows: dict = {}
    for name, task in tasks.items():
        truth = load_table(name, task).validation
        shipped = metric_scores(get_space(name))
        truth = truth.sample(2000, random_state=0)
        for draw, count in product(range(samples * label_sets), (0, 8, 32, 128, 1000)):
            told = truth.sample(labels, random_state=draw)
            metrics = shipped if count == 1000 else shipped.sample(count, random_state=draw % samples)
            study = Study(
                name, "maximize", metrics=metrics if count else pd.DataFrame(), candidates=list(truth.index)
            )
            for arch, value in told.items():
                study.tell(arch, value)
            rest = truth.drop(told.index)
            rows.setdefault((name, draw), {})[count] = kendalltau(study.predict(rest.index), rest).statistic
    taus = pd.DataFrame(rows).T
    print(taus.groupby(level=0).mean().round(3))
    print(taus.sub(taus[0], axis=0).agg(["mean", sem]).round(3).rename(index="gain over none, {}".format))


def spaces() -> None:
    rng, lists, large = np.random.default_rng(0), SPACES["mlp"], SPACES["resnet50"]
    mixed = ChoiceSpace(
        {
            "block": ["conv", "attention"],
            "width": Int(16, 512, log=True),
            "heads": [2, 4, 8],
            "lr": Float(0, 1),
        },
        when={"heads": {"block": ["attention"]}},
        valid=lambda c: c["width"] % c.get("heads", 1) == 0,
    )
    long, darts = ChoiceSpace({"a": range(4000), "b": range(25)}), get_space("darts")
    cells = get_space("nasbench201")
    genotypes = darts.sample(10_000, rng)
    archs = lists.enumerate()
    timed("4,000 x 25 values: features", lambda: long.features(long.enumerate()).code)
    timed("nasbench201: keys", lambda: cells.network_keys(cells.enumerate()))
    timed("darts: keys", lambda: darts.network_keys(genotypes))
    timed("darts: cost", lambda: darts.for_task(100, width=16, depth=8).cost(genotypes))
    timed("mlp: keys of a sample", lambda: lists.network_keys(lists.sample(3000, rng)))
    timed(f"mlp: different networks among {len(archs):,}", lambda: set(lists.network_keys(archs)))
    timed("mlp: params", lambda: lists.params(lists.sample(1000, rng)))
    timed("mlp: cost", lambda: lists.cost(lists.sample(1000, rng)))
    timed("resnet50: params", lambda: large.params(large.sample(100, rng)))
    timed("resnet50: cost", lambda: large.cost(large.sample(100, rng)))
    for scale in 1, 10:
        grid = ChoiceSpace({"a": Int(1, 1000 * scale), "b": range(100)}, valid=lambda c: c["b"] % 5)
        timed(
            "ranges: sample and features", lambda n=scale: mixed.features(mixed.sample(10_000 * n, rng)).code
        )
        timed("valid: enumerate", grid.enumerate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["time", "each", "few", "spaces"])
    parser.add_argument("names", nargs="*", default=list(SPACES), help=", ".join(SPACES))
    args = parser.parse_args()
    parts = {
        "time": lambda: whole(args.names),
        "each": lambda: each(args.names),
        "few": few,
        "spaces": spaces,
    }
    parts[args.part]()

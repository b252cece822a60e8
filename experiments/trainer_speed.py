"""Times the trainer against a plain float32 loop with a per-image DataLoader.

    python -m experiments.trainer_speed IMAGES [--quick]

IMAGES is anything that evaluator.data takes. Both sides build, train and validate the same network.
It runs on one CPU thread and counts process time, which other programs disturb less. experiments.gpu
compares the two on a GPU.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

from experiments.plain_loop import train_with_plain_loop
from trp_lightning import Trial, plugins
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space

SPACE = get_space("darts")
DARTS_V2 = SPACE.format(
    [
        list(
            zip(
                ["sep_conv_3x3"] * 5 + ["skip_connect"] * 2 + ["dil_conv_3x3"],
                [0, 1, 0, 1, 1, 0, 0, 2],
                strict=True,
            )
        ),
        [("skip_connect" if source == 2 else "max_pool_3x3", source) for source in (0, 1, 2, 1, 0, 2, 2, 1)],
    ]
)


def plain_loop(evaluator):
    train_with_plain_loop(evaluator, DARTS_V2)


def trainer(evaluator):
    with tempfile.TemporaryDirectory() as folder:
        evaluator.folder = Path(folder)  # a fresh one, or the finished training would be reused
        (result,) = evaluator.evaluate([Trial(DARTS_V2)])
    if result.cause:
        raise RuntimeError(result.cause)


def images_a_second(images, recipe, validation, repeats):
    """The best of some alternating repeats."""
    evaluator = TrainEvaluator(SPACE, None, ".", recipe, images, validation=validation, devices=["cpu"])
    recipe = evaluator.recipe
    steps = len(evaluator.data.train.first(recipe.train_images).labels) // recipe.batch_size * recipe.epochs
    rates = {"plain_loop": 0.0, "trainer": 0.0}
    for way in [plain_loop, trainer] * repeats:
        start = time.process_time()
        way(evaluator)
        rates[way.__name__] = max(
            rates[way.__name__], round(steps * recipe.batch_size / (time.process_time() - start), 1)
        )
    return {"steps": steps, **rates, "ratio": round(rates["trainer"] / rates["plain_loop"], 2)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("--quick", action="store_true", help="a tiny version, which writes no result file")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.quick:
        cases, repeats = {"cpu": {"epochs": 1, "train_images": 32, "batch_size": 16, "depth": 3}}, 1
    else:
        cases = {"cpu": {"epochs": 1, "train_images": 2048}, "paper": {"epochs": 1, "train_images": 128}}
        repeats = 2
    result = {}
    for name, changes in cases.items():
        recipe = plugins.settings("recipe", name) | changes
        result[name] = images_a_second(args.images, recipe, 0.002, repeats)
        print(name, result[name], flush=True)
    if not args.quick:
        path = Path(__file__).parent / "results/trainer_speed_cpu.json"
        path.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()

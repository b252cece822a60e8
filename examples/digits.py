"""Search your own space, really training each candidate. Either form takes about two minutes on a CPU.

python examples/digits.py
trp search_space=examples/digits.yaml evaluator=function evaluator.function=examples/digits.py:train \
    direction=minimize
"""

import argparse
from functools import cache, partial
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional as F

from trp_lightning import ChoiceSpace, Study

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


class Block(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        width, self.skip = config["width"], config["skip"]
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, config["kernel"], padding="same"),
            nn.BatchNorm2d(width) if config["norm"] else nn.Identity(),
            ACTIVATIONS[config["act"]](),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.skip else self.layers(x)


def build(config: dict) -> nn.Module:
    """The network of one choice of each, such as ``{"depth": 2, "width": 8, ...}``."""
    return nn.Sequential(
        nn.Conv2d(1, config["width"], 3, padding=1),
        *(Block(config) for _ in range(config["depth"])),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(4 * config["width"], 10),
    )


@cache
def space() -> ChoiceSpace:
    """The same as ``ChoiceSpace({"depth": [1, 2, 3, 4], ...}, build, input_shape=(1, 8, 8))``."""
    return ChoiceSpace.from_yaml(Path(__file__).with_suffix(".yaml"))


@cache
def data() -> list[torch.Tensor]:
    """Training images, validation images, and the classes of each."""
    digits = load_digits()
    images, classes = torch.tensor(digits.images[:, None] / 8 - 1).float(), torch.tensor(digits.target)
    return train_test_split(images, classes, test_size=0.3, random_state=0)


def train(arch: str, epochs: int = 20) -> float:
    """The validation loss after training. Accuracy would tie too often on so easy a task."""
    images, validation_images, classes, validation_classes = data()
    torch.manual_seed(0)
    network = space().build(arch)
    optimizer = torch.optim.AdamW(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            F.cross_entropy(network(images[batch]), classes[batch]).backward()
            optimizer.step()
        schedule.step()
    with torch.no_grad():
        return F.cross_entropy(network.eval()(validation_images), validation_classes).item()


def main(evaluations: int, epochs: int, sample_size: int) -> None:
    study = Study(space(), "minimize", goal="search", evaluations=evaluations, sample_size=sample_size)
    study.optimize(partial(train, epochs=epochs))
    print(study.trials.drop(columns=["arch", "step"]).to_string(index=False))
    arch, loss = study.best()
    print(f"Best: {arch}, with a validation loss of {loss:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search small convolutional networks on the digits.")
    parser.add_argument("--evaluations", type=int, default=40, help="networks to train")
    parser.add_argument("--epochs", type=int, default=20, help="of each training")
    parser.add_argument("--sample-size", type=int, default=480, help="networks scored without training")
    main(**vars(parser.parse_args()))

"""Search a LightningModule's architecture and learning rate. It takes about a minute on a CPU.

python examples/lightning_digits.py
"""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset, random_split

from trp_lightning import Float, Int, LightningEvaluator, Study


class Classifier(L.LightningModule):
    def __init__(self, depth: int, width: int, act: str, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        sizes = [64] + [width] * depth
        hidden = [nn.Sequential(nn.Linear(size, width), getattr(nn, act)()) for size in sizes[:-1]]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 10))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


def digits() -> L.LightningDataModule:
    images, classes = load_digits(return_X_y=True)
    whole = TensorDataset(torch.tensor(images / 8 - 1).float(), torch.tensor(classes))
    parts = random_split(whole, [0.7, 0.3], torch.Generator().manual_seed(0))
    return L.LightningDataModule.from_datasets(*parts, batch_size=128)


def main(evaluations: int = 15, epochs: int = 20, workers: int = 2) -> None:
    evaluator = LightningEvaluator(Classifier, digits, monitor="val_loss", trainer={"max_epochs": epochs})
    space = evaluator.space(
        {
            "depth": [1, 2, 3, 4],
            "width": Int(16, 256, log=True),
            "act": ["ReLU", "GELU", "Tanh"],
            "lr": Float(1e-4, 1e-1, log=True),
        }
    )
    study = Study(space, "minimize", "search", evaluations=evaluations, steps=epochs, storage="runs/digits")
    study.optimize(evaluator, workers=workers)
    print(*study.best())
    print(evaluator.load(study))


if __name__ == "__main__":
    main()

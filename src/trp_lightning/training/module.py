"""The LightningModule that trains one candidate."""

import math

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional as F

from trp_lightning.spaces.calling import main_tensor
from trp_lightning.spaces.networks.darts import DARTSNetwork
from trp_lightning.training.augment import augment
from trp_lightning.training.data import Split
from trp_lightning.training.export import Classifier
from trp_lightning.training.recipe import Recipe


class Diverged(ArithmeticError):
    """The loss or the outputs are no longer finite."""


class Candidate(LightningModule):
    """Holds its images on the device, so the loader yields only step numbers.

    Every random draw follows from the seed and the epoch, so a resumed training repeats an undisturbed one.
    """

    def __init__(self, classifier: Classifier, split: Split, recipe: Recipe, seed: int) -> None:
        super().__init__()
        self.classifier, self.split, self.recipe, self.seed = classifier, split, recipe, seed
        self.batch_size = min(recipe.batch_size, len(split.labels))
        self.steps = len(split.labels) // self.batch_size
        self.layout = torch.contiguous_format
        self.loss = self._loss

    def speed_up(self, channels_last: bool, compile: bool) -> None:
        if channels_last:
            self.layout = torch.channels_last
            self.classifier.to(memory_format=self.layout)
        if compile:
            torch.compiler.reset()  # earlier candidates would count towards the limit on recompilations
            self.loss = torch.compile(self._loss)

    def train_dataloader(self) -> range:
        return range(self.steps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        return torch.optim.SGD(
            self.parameters(),
            recipe.learning_rate,
            recipe.momentum,
            weight_decay=recipe.weight_decay,
            foreach=True,
        )

    def on_train_start(self) -> None:
        self.images, self.labels = (torch.from_numpy(array).to(self.device) for array in self.split)

    def on_train_epoch_start(self) -> None:
        seed = self.seed + 1000 * (self.current_epoch + 1)
        processes = self.trainer.world_size
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed))
        batches = order[: self.steps * self.batch_size].view(self.steps, -1)
        self.batches = batches[:, self.global_rank :: processes].to(self.device)
        torch.manual_seed(seed + 1 + self.global_rank)
        rate = self.recipe.drop_path * self.current_epoch / self.recipe.epochs
        self.keep = torch.tensor(1 - rate, device=self.device) if self.recipe.drop_path else None
        self.total_loss = torch.zeros((), device=self.device)

    def training_step(self, step: int) -> Tensor:
        progress = (self.current_epoch + step / self.steps) / self.recipe.epochs
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.recipe.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        rows = self.batches[step]
        inputs = augment(self.images[rows], self.classifier.mean, self.classifier.std, self.recipe)
        loss = self.loss(inputs.contiguous(memory_format=self.layout), self.labels[rows], self.keep)
        self.total_loss += loss.detach()
        return loss

    def on_train_epoch_end(self) -> None:
        if not self.total_loss.isfinite():  # once an epoch, since reading it makes the CPU wait for the GPU
            raise Diverged(f"diverged in epoch {self.current_epoch + 1}")

    def _loss(self, inputs: Tensor, labels: Tensor, keep: Tensor | None) -> Tensor:
        network = self.classifier.network
        if not isinstance(network, DARTSNetwork):
            return F.cross_entropy(main_tensor(network(inputs)), labels)
        logits, auxiliary = network.training_logits(inputs, keep)
        loss = F.cross_entropy(logits, labels)
        return (
            loss
            if auxiliary is None
            else loss + self.recipe.auxiliary_weight * F.cross_entropy(auxiliary, labels)
        )

"""The baseline of the trainer's speed: the usual float32 PyTorch loop with a per-image DataLoader."""

import os
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces.darts import DARTS
from trp_lightning.spaces.networks.darts import DARTSNetwork
from trp_lightning.training.data import Split
from trp_lightning.training.job import trained_space
from trp_lightning.training.recipe import Recipe


class ImageDataset(Dataset):
    """Normalizes each image and, given a recipe, augments it."""

    def __init__(self, split: Split, moments: tuple, recipe: Recipe | None = None) -> None:
        self.split = split
        self.recipe = recipe
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in moments)

    def __len__(self) -> int:
        return len(self.split.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = torch.from_numpy(self.split.images[index]).permute(2, 0, 1).contiguous() / 255
        size = image.shape[-1]
        if self.recipe:
            top, left = np.random.randint(2 * self.recipe.crop_padding + 1, size=2)
            image = F.pad(image, [self.recipe.crop_padding] * 4)[:, top : top + size, left : left + size]
            image = image.flip(2) if np.random.rand() < 0.5 else image
        image = (image - self.mean) / self.std
        if self.recipe:
            row, column = np.random.randint(size, size=2)
            radius = self.recipe.cutout // 2
            image[:, max(0, row - radius) : row + radius, max(0, column - radius) : column + radius] = 0
        return image, self.split.labels[index]


def train_with_plain_loop(
    evaluator: TrainEvaluator, arch: str, on_epoch_end: Callable[[], None] = lambda: None
) -> float:
    """Train with the evaluator's data, recipe, seed and device. Return the validation accuracy in percent."""
    recipe = evaluator.recipe
    data = evaluator.data
    device = evaluator.devices[0]
    torch.manual_seed(evaluator.seed)
    network = build_network(evaluator, arch).to(device)
    dataset = ImageDataset(data.train.first(recipe.train_images), data.moments, recipe)
    loader = DataLoader(
        dataset, recipe.batch_size, shuffle=True, drop_last=True, **_get_loader_options(device)
    )
    optimizer = torch.optim.SGD(
        network.parameters(), recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.epochs * len(loader))
    for epoch in range(recipe.epochs):
        drop_rate = recipe.drop_path * epoch / recipe.epochs
        keep_probability = torch.tensor(1 - drop_rate, device=device) if recipe.drop_path else None
        for inputs, labels in loader:
            inputs = inputs.to(device, non_blocking=True)
            labels = labels.to(device, non_blocking=True)
            loss = compute_loss(network, inputs, labels, keep_probability, recipe)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
            optimizer.step()
            scheduler.step()
        on_epoch_end()
    network.eval()
    correct_count = 0
    with torch.no_grad():
        for inputs, labels in DataLoader(ImageDataset(data.validation, data.moments), 64):
            correct_count += (network(inputs.to(device)).argmax(1).cpu() == labels).sum().item()
    return 100 * correct_count / len(data.validation.labels)


def build_network(evaluator: TrainEvaluator, arch: str) -> nn.Module:
    space = trained_space(evaluator.space, evaluator.data, evaluator.recipe)
    if isinstance(space, DARTS):
        space = space.for_task(auxiliary=evaluator.recipe.auxiliary_weight > 0)
    return space.build(arch)


def _get_loader_options(device: torch.device) -> dict:
    if device.type != "cuda":
        return {}
    worker_count = min(4, os.cpu_count())
    return {
        "num_workers": worker_count,
        "persistent_workers": True,
        "pin_memory": True,
        "multiprocessing_context": "fork",
    }


def compute_loss(
    network: nn.Module, inputs: Tensor, labels: Tensor, keep_probability: Tensor | None, recipe: Recipe
) -> Tensor:
    if not isinstance(network, DARTSNetwork):
        return F.cross_entropy(network(inputs), labels)
    logits, auxiliary_logits = network.training_logits(inputs, keep_probability)
    loss = F.cross_entropy(logits, labels)
    if auxiliary_logits is None:
        return loss
    return loss + recipe.auxiliary_weight * F.cross_entropy(auxiliary_logits, labels)

"""Augments a whole batch at once, on the device that holds it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from trp_lightning.training.recipe import Recipe


def to_unit(images: Tensor) -> Tensor:
    """Stored images as a network takes them: batch x channel x height x width, from 0 to 1."""
    return images.permute(0, 3, 1, 2) / 255


def augment(images: Tensor, mean: Tensor, std: Tensor, recipe: Recipe) -> Tensor:
    """Crop, flip, normalise and cut out stored images, each with its own random draws."""
    count, height, width, _ = images.shape
    padding, device = recipe.crop_padding, images.device
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)

    def draw(limit: int) -> Tensor:
        return torch.randint(limit, (count, 1), device=device)

    from_rows = rows + draw(2 * padding + 1)
    from_columns = columns + draw(2 * padding + 1)
    if recipe.flip:
        from_columns = torch.where(draw(2) == 1, from_columns.flip(1), from_columns)
    padded = F.pad(images, (0, 0, padding, padding, padding, padding))
    cropped = padded[
        torch.arange(count, device=device)[:, None, None], from_rows[..., None], from_columns[:, None]
    ]
    x = (to_unit(cropped) - mean) / std
    if recipe.cutout:
        down, across = (axis - draw(len(axis)) + recipe.cutout // 2 for axis in (rows, columns))
        down, across = ((offset >= 0) & (offset < recipe.cutout) for offset in (down, across))
        x.masked_fill_(down[:, None, :, None] & across[:, None, None, :], 0)
    return x

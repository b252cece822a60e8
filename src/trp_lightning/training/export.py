"""A trained network as a file of plain values and tensors, and back."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trp_lightning import plugins
from trp_lightning.errors import InputError
from trp_lightning.files import replacing
from trp_lightning.spaces import SearchSpace, get_space
from trp_lightning.spaces.calling import main_tensor

FORMAT_VERSION = 1  # of an exported network


class Classifier(nn.Module):
    """A network with its data's normalisation. It takes float images from 0 to 1 and returns logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, classes: list[str], mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.network, self.classes = network, classes
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return main_tensor(self.network((images - self.mean) / self.std))


def is_built_in(space_name: str) -> bool:
    return space_name in plugins.names("spaces")


def save_network(
    path: Path, classifier: Classifier, space: SearchSpace, arch: str, build: dict[str, Any]
) -> None:
    """``build`` holds the keywords with which ``space.build`` gives this network."""
    weights = classifier.network.state_dict()
    content = {
        "format_version": FORMAT_VERSION,
        "space": space.name,
        "arch": arch,
        "build": build,
        "classes": classifier.classes,
        "mean": classifier.mean.flatten().tolist(),
        "std": classifier.std.flatten().tolist(),
        "state_dict": {name: tensor.cpu().contiguous() for name, tensor in weights.items()},
    }
    with replacing(path) as partial:
        torch.save(content, partial)


def load_network(path: str | Path, space: str | Path | SearchSpace | None = None) -> Classifier:
    """Open a network that a run exported.

    Args:
        path: the run's ``winner.pt``.
        space: needed for a space of your own, since the file holds no code.

    Returns:
        A module on the CPU, in evaluation mode, from images (0 to 1) to the logits of its ``classes``.

    Raises:
        InputError: if the file is no exported network, or its space is missing.

    Example:
        >>> network = load_network("runs/mine/winner.pt")  # doctest: +SKIP
        >>> network.classes[network(torch.rand(1, 3, 32, 32)).argmax()]  # doctest: +SKIP
    """
    try:
        content = torch.load(path, weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"Cannot read {path}. Give the winner.pt of a run.") from error
    if not (
        isinstance(content, dict) and "build" in content and content.get("format_version") == FORMAT_VERSION
    ):
        raise InputError(f"{path} is not a network exported by this version. Give the winner.pt of a run.")
    if space is None and not is_built_in(content["space"]):
        raise InputError(f"{path} comes from your own space. Pass it: load_network(path, space).")
    space = get_space(content["space"] if space is None else space)
    network = space.for_task(**content["build"]).network(content["arch"]).cpu()
    network.load_state_dict(content["state_dict"])
    return Classifier(network, content["classes"], content["mean"], content["std"]).eval()

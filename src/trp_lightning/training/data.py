"""Labelled images, split once and for all into training, validation and test."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from trp_lightning.benchmarks.download import fetch
from trp_lightning.errors import InputError, require_number, require_one_of
from trp_lightning.files import digest
from trp_lightning.training.images import Shape, read_images

CIFAR_HOST = "https://www.cs.toronto.edu/~kriz/"
CIFAR_ARCHIVES = {
    "cifar10": ("cifar-10-binary.tar.gz", "md5:c32a1d4ab5d03f1284b67883e8d87530"),
    "cifar100": ("cifar-100-binary.tar.gz", "md5:03b5dce01913d631647c71ecec9e9cb8"),
}
SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_FOLDERS |= dict.fromkeys(("val", "valid", "validation"), "validation")


class Split(NamedTuple):
    images: np.ndarray  # uint8, image x height x width x channel
    labels: np.ndarray

    def first(self, count: int | None) -> Split:
        return Split(self.images[:count], self.labels[:count])


@dataclass(frozen=True)
class ImageData:
    classes: list[str]
    train: Split  # in a fixed random order, so its first images are a fair sample
    validation: Split
    test: Split  # empty if the data has none

    @cached_property
    def moments(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and standard deviation, on a scale of 0 to 1."""
        sample = self.train.images[: max(1, 10**7 // self.train.images[0].size)] / 255
        return sample.mean(axis=(0, 1, 2)).tolist(), sample.std(axis=(0, 1, 2)).clip(min=1 / 255).tolist()

    @cached_property
    def key(self) -> str:
        return digest(self.classes, self.train.images.shape, self.train, self.validation)


def download_cifar(task: str) -> Path:
    require_one_of("task for evaluator=train without evaluator.data:", task, CIFAR_ARCHIVES)
    name, known_hash = CIFAR_ARCHIVES[task]
    return fetch(CIFAR_HOST + name, known_hash, name)


def load_data(path: Path, shape: Shape, validation: float) -> ImageData:
    """Without a validation folder, the share ``validation`` of each class is held out of training."""
    require_number("evaluator.validation", validation, 0.001, 0.999)
    images = read_images(path, shape)
    if not images:
        raise InputError(f"{path} holds no images. Give it one folder of images for each class.")
    splits = _arrange(images)
    classes = sorted(splits["train"])
    if len(classes) < 2:
        raise InputError(f"{path} needs two or more classes to train on, each a folder of images.")
    for split, members in splits.items():
        if unknown := sorted(set(members) - set(classes)):
            raise InputError(f"The class {unknown[0]!r} has {split} images but no training images.")

    rng = np.random.RandomState(0)  # NumPy keeps this generator's stream the same in every release
    if not splits["validation"]:
        for label in classes:
            names = splits["train"][label]
            if len(names) < 2:
                raise InputError(f"The class {label!r} has one image; it needs another for validation.")
            held_out = min(max(1, round(validation * len(names))), len(names) - 1)
            names = [names[index] for index in rng.permutation(len(names))]
            splits["validation"][label], splits["train"][label] = names[:held_out], names[held_out:]

    def gather(split: str) -> Split:
        rows = [
            (name, number) for number, label in enumerate(classes) for name in splits[split].get(label, [])
        ]
        rows = [rows[index] for index in rng.permutation(len(rows))]
        pixels = np.array([images.pop(name) for name, _ in rows], np.uint8).reshape(-1, *shape[1:], shape[0])
        return Split(pixels, np.array([number for _, number in rows], np.int64))

    return ImageData(classes, gather("train"), gather("validation"), gather("test"))


def _arrange(names: Iterable[PurePath]) -> dict[str, dict[str, list[PurePath]]]:
    """Sorted names by split and class. Folders that wrap all the images are ignored."""
    names = sorted(names, key=lambda name: name.parts)
    wrappers = len(PurePath(os.path.commonpath([name.parent for name in names])).parts)
    has_splits = any(name.parts[wrappers].lower() in ("train", "training") for name in names)
    # Classes may be called "train" too; then their images lie directly in them.
    has_splits &= any(len(name.parts) > wrappers + 2 for name in names)
    splits: dict[str, dict[str, list[PurePath]]] = {
        split: defaultdict(list) for split in SPLIT_FOLDERS.values()
    }
    for name in names:
        folders = name.parts[wrappers:-1] if has_splits else ("train", *name.parts[wrappers:-1])
        if len(folders) < 2:
            raise InputError(
                f"The image {name} has no class. Use two or more class folders, and put it in one."
            )
        require_one_of("folder beside train/:", folders[0].lower(), SPLIT_FOLDERS)
        splits[SPLIT_FOLDERS[folders[0].lower()]][folders[1]].append(name)
    return splits

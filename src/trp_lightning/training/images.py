"""Reads the images in a folder or archive: picture files, or CIFAR's binary records."""

import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from trp_lightning.errors import InputError

type Shape = tuple[int, int, int]  # channels, height, width

MAX_BYTES = 16 * 2**30  # of all images after scaling: they are held in memory and on the device
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
NOT_IMAGES = {".txt", ".md", ".csv", ".json", ".xml", ".html", ".yaml", ".db", ".ini"}

# A dangling link in a tar archive is a KeyError, and an encrypted zip archive a RuntimeError.
_READ_ERRORS = (OSError, EOFError, KeyError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error)

# File name: dataset, split, and the number of label bytes that start a record.
CIFAR_FILES = {f"data_batch_{number}.bin": ("cifar10", "train", 1) for number in range(1, 6)} | {
    "test_batch.bin": ("cifar10", "test", 1),
    "train.bin": ("cifar100", "train", 2),
    "test.bin": ("cifar100", "test", 2),
}


def read_images(path: Path, shape: Shape) -> dict[PurePath, np.ndarray]:
    """Every image as uint8 height x width x channels, by its name inside ``path``.

    CIFAR's records are named as if they were files: ``<dataset>/<split>/<class number>/<record>``.
    """
    images = {}
    try:
        for name, file in _files(path):
            for key, pixels in (
                _records(name, file, shape) if name.name in CIFAR_FILES else _picture(name, file, shape)
            ):
                images[key] = pixels
                if len(images) * pixels.size > MAX_BYTES:
                    raise InputError(f"{path} holds over 16 GiB of pixels. Lower evaluator.image_size.")
    except _READ_ERRORS as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"Cannot read {path}: {reason}. Give a folder, or a whole tar or zip archive."
        ) from error
    return images


def _files(path: Path) -> Iterator[tuple[PurePath, IO[bytes]]]:
    """Archives are read in place; nothing is unpacked."""
    if path.is_dir():
        for folder, _, names in os.walk(path, onerror=_raise, followlinks=True):
            for name in filter(_wanted, (Path(folder, name).relative_to(path) for name in names)):
                with (path / name).open("rb") as file:
                    yield name, file
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir() and _wanted(PurePath(entry.filename)):
                    yield PurePath(entry.filename), zipped.open(entry)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if _wanted(PurePath(member.name)) and (content := tar.extractfile(member)):
                    yield PurePath(member.name), io.BytesIO(content.read())  # Pillow fails on its fileno


def _raise(error: OSError) -> None:
    raise error


def _wanted(name: PurePath) -> bool:
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in name.parts)
    return not hidden and name.suffix.lower() not in NOT_IMAGES and name.name not in ("README", "LICENSE")


def _picture(name: PurePath, file: IO[bytes], shape: Shape) -> Iterator[tuple[PurePath, np.ndarray]]:
    try:
        image: Image.Image = Image.open(file, formats=FORMATS)
        image.draft(None, (2 * max(shape[1:]),) * 2)  # decodes a large JPEG at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = _scaled(image, shape)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {name}. Remove it, or save it as JPEG or PNG.") from error
    if image.mode in ("I", "F"):
        raise InputError(f"The image {name} has 32-bit values of unknown range. Save it with 8 or 16 bits.")
    yield name, pixels


def _records(name: PurePath, file: IO[bytes], shape: Shape) -> Iterator[tuple[PurePath, np.ndarray]]:
    dataset, split, label_bytes = CIFAR_FILES[name.name]
    size, number = label_bytes + 3 * 32 * 32, 0
    while record := file.read(size):
        if len(record) < size:
            raise InputError(f"{name} ends in the middle of a CIFAR record. Download it again.")
        pixels = np.frombuffer(record, np.uint8, offset=label_bytes).reshape(3, 32, 32).transpose(1, 2, 0)
        key = PurePath(dataset, split, f"{record[label_bytes - 1]:02}", f"{name.stem}-{number:05}")
        yield key, pixels if shape == (3, 32, 32) else _scaled(Image.fromarray(pixels), shape)
        number += 1


def _scaled(image: Image.Image, shape: Shape) -> np.ndarray:
    channels, height, width = shape
    image = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (width, height))
    return np.asarray(image).reshape(height, width, channels)

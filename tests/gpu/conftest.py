import numpy as np
import pytest
import torch
from PIL import Image

from trp_lightning import plugins


@pytest.fixture(autouse=True)
def _require_cuda(tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Noisy 16 x 16 images whose class is their brightest channel."""
    directory = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(0)
    for split, image_count in ("train", 40), ("test", 5):
        for channel in range(3):
            class_directory = directory / split / f"channel{channel}"
            class_directory.mkdir(parents=True)
            for index in range(image_count):
                pixels = rng.integers(100, size=(16, 16, 3), dtype=np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(class_directory / f"{index}.png")
    return directory


@pytest.fixture
def recipe():
    small = {"epochs": 3, "batch_size": 16, "width": 8, "depth": 3, "crop_padding": 1, "cutout": 4}
    return plugins.settings("recipe", "paper") | small

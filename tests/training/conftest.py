import numpy as np
import pytest
from PIL import Image

from trp_lightning import plugins


@pytest.fixture(scope="session")
def write_images():
    """Writes noisy pictures whose colour gives their class away."""

    def write(folder, count, seed=0):
        rng = np.random.default_rng(seed)
        for name, colour in {"blue": (0, 0, 150), "red": (150, 0, 0)}.items():
            (folder / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(100, size=(8, 8, 3)) + colour
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
        return folder

    return write


@pytest.fixture(scope="session")
def images(tmp_path_factory, write_images):
    folder = tmp_path_factory.mktemp("images")
    write_images(folder / "train", 40)
    write_images(folder / "test", 5, seed=1)
    return folder


@pytest.fixture
def recipe():
    tiny = {"epochs": 3, "batch_size": 8, "width": 2, "depth": 3, "crop_padding": 1, "cutout": 2}
    return {**plugins.settings("recipe", "paper"), **tiny}

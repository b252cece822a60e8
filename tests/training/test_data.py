import hashlib
import io
import shutil
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from trp_lightning import InputError
from trp_lightning.training import data as data_module
from trp_lightning.training.augment import augment
from trp_lightning.training.data import download_cifar, load_data
from trp_lightning.training.images import read_images
from trp_lightning.training.recipe import get_recipe

SHAPE = (3, 8, 8)


def contents(split):
    return {image.tobytes() for image in split.images}


def cifar_archive(path, members, label_bytes):
    """Records of class 0 and 1 whose planes hold 100 x class, the row and the column."""
    rows, columns = np.indices((32, 32), np.uint8)
    records = b"".join(
        bytes([9, label][-label_bytes:]) + bytes([100 * label] * 1024) + rows.tobytes() + columns.tobytes()
        for label in [0, 1] * 10
    )
    with tarfile.open(path, "w:gz") as tar:
        for name in [*members, "readme.html"]:
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(records)
            tar.addfile(member, io.BytesIO(records))
    return path


@pytest.mark.parametrize(
    ("members", "label_bytes", "sizes"),
    [
        ([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"], 1, [90, 10, 20]),
        (["train.bin", "test.bin"], 2, [18, 2, 20]),
    ],
)
def test_cifar_archives(tmp_path, members, label_bytes, sizes):
    data = load_data(cifar_archive(tmp_path / "cifar.tar.gz", members, label_bytes), (3, 32, 32), 0.1)
    assert [len(split.labels) for split in (data.train, data.validation, data.test)] == sizes
    assert data.train.images[:, 5, 7].tolist() == [[100 * label, 5, 7] for label in data.train.labels]


def test_cifar_download_is_hash_checked(tmp_path, monkeypatch):
    (tmp_path / "~kriz").mkdir()
    archive = cifar_archive(tmp_path / "~kriz/cifar-100-binary.tar.gz", ["train.bin", "test.bin"], 2)
    monkeypatch.setenv("TRP_DATA_MIRROR", str(tmp_path))
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="hash"):
        download_cifar("cifar100")
    known_hash = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    monkeypatch.setitem(data_module.CIFAR_ARCHIVES, "cifar100", (archive.name, known_hash))
    assert download_cifar("cifar100").read_bytes() == archive.read_bytes()
    with pytest.raises(InputError, match="cifar10, cifar100"):
        download_cifar("jigsaw")


def test_validation_is_fixed_stratified_and_apart(images):
    data = load_data(images, SHAPE, 0.1)
    assert data.classes == ["blue", "red"] and np.bincount(data.validation.labels).tolist() == [4, 4]
    assert len(contents(data.train) | contents(data.validation) | contents(data.test)) == 90
    alone = load_data(images / "train", SHAPE, 0.1)
    assert alone.key == data.key and len(alone.test.labels) == 0


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_with_litter_gives_the_folder(images, tmp_path, kind):
    folder = shutil.copytree(images, tmp_path / "source/photos")
    for litter in ("train/.DS_Store", "train/red/Thumbs.db", "train/red/._0.png", "README.md"):
        (folder / litter).write_text("litter")
    archive = shutil.make_archive(tmp_path / "photos", kind, tmp_path / "source")
    assert load_data(tmp_path / archive, SHAPE, 0.1).key == load_data(images, SHAPE, 0.1).key


def test_a_validation_folder_is_used(images, tmp_path, write_images):
    folder = shutil.copytree(images, tmp_path / "photos")
    write_images(folder / "val", 3, seed=2)
    data = load_data(folder, SHAPE, 0.1)
    assert (len(data.train.labels), len(data.validation.labels)) == (80, 6)


def test_pictures_of_any_size_and_mode(tmp_path):
    Image.new("L", (40, 9), 70).save(tmp_path / "grey.JPG")
    Image.new("RGBA", (3, 5), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("RGB", (20, 20), (0, 0, 255)).convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.full((9, 9), 30 * 257, np.uint16)).save(tmp_path / "deep.png")
    upside_down, exif = Image.new("RGB", (8, 8)), Image.Exif()
    upside_down.putpixel((7, 7), (1, 2, 3))
    exif[0x0112] = 3
    upside_down.save(tmp_path / "turned.png", exif=exif)
    corners = {name.stem: pixels[0, 0].tolist() for name, pixels in read_images(tmp_path, SHAPE).items()}
    assert corners == {
        "grey": [70, 70, 70],
        "clear": [255, 255, 255],
        "palette": [0, 0, 255],
        "deep": [30, 30, 30],
        "turned": [1, 2, 3],
    }


@pytest.mark.parametrize(
    ("name", "length", "message"),
    [
        ("train/red/cut.png", 60, r"image train.red.cut\.png"),
        ("train/red/empty.heic", 0, r"image train.red.empty\.heic"),
        ("train/loose.png", None, "loose.png has no class"),
        ("test/green/0.png", None, "'green' has test images but no training images"),
        ("train/green/0.png", None, "'green' has one image"),
        ("extra/red/0.png", None, "'extra'"),
        ("train.bin", 60, "middle of a CIFAR record"),
    ],
)
def test_faulty_files_are_named(images, tmp_path, name, length, message):
    folder = shutil.copytree(images, tmp_path / "photos")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes((folder / "train/red/0.png").read_bytes()[:length])
    with pytest.raises(InputError, match=message):
        load_data(folder, SHAPE, 0.1)


def test_faulty_paths_are_named(images, tmp_path):
    faults = {
        tmp_path: "no images",
        tmp_path / "missing": "No such file",
        images / "train/red": "two or more class folders",
        images / "train/red/0.png": "tar or zip",
    }
    for path, message in faults.items():
        with pytest.raises(InputError, match=message):
            load_data(path, SHAPE, 0.1)


def test_each_image_gets_its_own_crop_and_flip():
    torch.manual_seed(0)
    image = np.arange(1, 21, dtype=np.uint8).reshape(4, 5)
    crops = [np.pad(image, 1)[top : top + 4, left : left + 5] for top in range(3) for left in range(3)]
    batch = torch.from_numpy(image)[None, :, :, None].expand(300, -1, -1, -1)
    recipe = get_recipe({"crop_padding": 1, "cutout": 0})
    seen = augment(batch, torch.tensor(0.0), torch.tensor(1 / 255), recipe).round().byte().numpy()
    assert {x.tobytes() for x in seen} == {x.tobytes() for crop in crops for x in (crop, crop[:, ::-1])}


def test_cutout_blanks_a_square_clipped_at_the_border():
    torch.manual_seed(0)
    batch = torch.full((300, 8, 8, 3), 255, dtype=torch.uint8)
    x = augment(batch, torch.tensor(0.5), torch.tensor(0.5), get_recipe({"crop_padding": 0, "cutout": 4}))
    assert set((x[:, 0] == 0).sum((1, 2)).tolist()) == {4, 6, 8, 9, 12, 16}

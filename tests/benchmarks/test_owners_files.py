import bz2
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from trp_lightning import InputError, memory
from trp_lightning.benchmarks import load_table, nasbench201, suite_zero_scores, tasks
from trp_lightning.benchmarks.download import public_file
from trp_lightning.benchmarks.pickles import load_pbz2

FIRST = "|avg_pool_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+|nor_conv_1x1~0|skip_connect~1|skip_connect~2|"


@pytest.fixture
def nats(data_dir):
    return data_dir / "samples" / "NATS-tss-v1_0-3ffb9-simple"


def assert_first_cell(table):
    assert table.validation[FIRST] == pytest.approx(np.mean([82.092, 81.616, 82.24]))
    assert table.test[FIRST] == pytest.approx(np.mean([85.62, 86.18, 85.79]))


def test_real_nats_records(nats):
    table = load_table("nasbench201", path=nats)
    assert_first_cell(table)
    assert "3 architectures" in table.source
    table = load_table("nasbench201", "cifar100", nats)
    assert table.validation[FIRST] == pytest.approx(np.mean([51.88, 53.08, 53.14]))
    assert table.test[FIRST] == pytest.approx(np.mean([51.98, 53.68, 53.08]))
    test = load_table("nasbench201", "ImageNet16-120", nats).test
    assert test[FIRST] == pytest.approx(np.mean([27.033, 25.767, 27.1]), abs=1e-3)


def test_a_folder_is_converted_once_until_it_changes(nats, tmp_path, monkeypatch):
    folder = tmp_path / "nats"
    folder.mkdir()
    shutil.copy(nats / "000000.pickle.pbz2", folder)
    load_table("nasbench201", path=folder)
    with monkeypatch.context() as patch:
        patch.delattr(nasbench201, "load_pbz2")
        assert_first_cell(load_table("nasbench201", path=folder))
    (folder / "000011.pickle.pbz2").write_bytes((nats / "000011.pickle.pbz2").read_bytes()[:999])
    with pytest.raises(InputError, match=r"000011\.pickle\.pbz2 is damaged"):
        load_table("nasbench201", path=folder)


def test_a_converted_table_that_was_cut_short_is_not_read(nats, tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    whole = load_table("nasbench201", path=nats).validation
    (cached,) = tmp_path.glob("tables/[!.]*")
    cached.write_bytes(cached.read_bytes()[: cached.stat().st_size // 2])
    assert load_table("nasbench201", path=nats).validation.equals(whole)


def test_nasbench201_pth_in_the_old_torch_format(nats, tmp_path):
    record, file = load_pbz2(nats / "000000.pickle.pbz2"), tmp_path / "NAS-Bench-201.pth"
    infos = {0: {"less": record["12"], "full": record["200"]}}
    content = {"meta_archs": [FIRST], "arch2infos": infos, "evaluated_indexes": {0}}
    torch.save(content, file, _use_new_zipfile_serialization=False)
    assert b"numpy._core" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"numpy._core", b"numpy.core"))  # as NumPy 1 wrote it
    assert_first_cell(load_table("nasbench201", path=file))


def test_transnas_pth_gives_the_best_epoch(tmp_path):
    def records(top):
        curves = {"valid": [0.0, np.float32(top), 1.0], "test": [top + 1, 0.0, 0.0]}
        names = ["top1", "neg_loss", "mIoU", "ssim"]
        metrics = {f"{split}_{name}": curve for name in names for split, curve in curves.items()}
        return {task: {"total_epochs": 3, "metrics": metrics} for task in tasks("transnas_macro")}

    file = tmp_path / "transnas-bench.pth"
    torch.save(
        {"data": {"macro": {"64-4111-basic": records(5)}, "micro": {"64-41414-3_13_022": records(7)}}}, file
    )
    macro, micro = load_table("transnas_macro", "normal", file), load_table("transnas_micro", path=file)
    assert (macro.validation.to_dict(), macro.test.to_dict()) == ({"64-4111-basic": 5}, {"64-4111-basic": 6})
    assert micro.validation.to_dict() == {"64-41414-3_13_022": 7}
    with pytest.raises(InputError, match="as the NAS-Bench-201 file: it has no entry 'arch2infos'"):
        load_table("nasbench201", path=file)


def test_a_suite_zero_file_as_labels(reference):
    table = load_table("transnas_macro", "jigsaw", public_file("zc_transbench101_macro.json"))
    assert len(table.validation) == 725
    np.testing.assert_allclose(
        table.validation, reference("transnas_macro")["jigsaw/val"][table.validation.index]
    )


@pytest.mark.parametrize(
    ("space", "name"),
    [
        ("nasbench201", "zc_transbench101_micro.json"),
        ("transnas_micro", "zc_transbench101_macro.json"),
        ("transnas_macro", "zc_transbench101_micro.json"),
        ("darts", "zc_nasbench201.json"),
    ],
)
def test_another_spaces_scores_are_refused(data_dir, space, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name} as Suite-Zero's"):
        suite_zero_scores(space, public_file(name))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_file_runs_code(tmp_path, monkeypatch, is_zip):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    marker, folder, file = tmp_path / "ran", tmp_path / "nats", tmp_path / "bench.pth"
    folder.mkdir()
    (folder / "000000.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(Touch(marker))))
    torch.save(Touch(marker), file, _use_new_zipfile_serialization=is_zip)
    torch.save({"arch2infos": {0: {"full": str(file)}}}, tmp_path / "points_elsewhere.pth")
    for space, path in ("nasbench201", folder), ("nasbench201", file), ("transnas_micro", file):
        with pytest.raises(InputError, match="was not run"):
            load_table(space, path=path)
    with pytest.raises(InputError, match="Cannot read"):
        load_table("nasbench201", path=tmp_path / "points_elsewhere.pth")
    assert not marker.exists()


def test_a_file_too_large_for_memory_is_refused_before_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    (tmp_path / "big.pth").write_bytes(bytes(1000))
    with pytest.raises(InputError, match=r"GB of memory.*NATS-tss-v1_0-3ffb9-simple"):
        load_table("nasbench201", path=tmp_path / "big.pth")


@pytest.mark.parametrize(
    ("group", "limit"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_own_memory_limit_counts(tmp_path, monkeypatch, group, limit):
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP_PATH", tmp_path / "own")
    (tmp_path / limit).parent.mkdir(parents=True)
    for name, text in {"own": group, limit: "5000", "memory.max": "max", "big.pth": "0" * 1000}.items():
        (tmp_path / name).write_text(text + "\n")
    with pytest.raises(InputError, match="GB of memory"):
        load_table("nasbench201", path=tmp_path / "big.pth")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("page.pth", "damaged"),
        ("zc.json", "Cannot read"),
        ("NATS.tar", "unpacked folder"),
        ("results.csv", "evaluator=table"),
    ],
)
def test_the_wrong_kind_of_file(tmp_path, name, message):
    with pytest.raises(InputError, match="does not exist"):
        load_table("nasbench201", path=tmp_path / name)
    (tmp_path / name).write_text("<html>Quota exceeded</html>")
    with pytest.raises(InputError, match=message):
        load_table("nasbench201", path=tmp_path / name)

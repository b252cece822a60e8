"""The quick mode of each benchmark runs and writes its tables."""

import json
import subprocess
import sys
from importlib import import_module
from itertools import product

import pytest
from PIL import Image

from trp_lightning.training import load_network


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, "--quick", *map(str, arguments)])
    import_module(
        f"experiments.{name}" + ".__main__" * (name in ("suite", "hardware", "speed", "gpu"))
    ).main()


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("suite", "| transnas_macro | trp, our labels | 0."),
        ("ranges", "| bowl | "),
        ("other_tasks", "| edgegpu_latency | 0."),
        ("transfer", "| transnas_macro | 32 | 0."),
        ("stopping", "| random, halving | 16 | "),
        ("hardware", "| raspi4_latency | "),
        ("calibration", "| limit | 0."),
        ("workers", "| 25 | transnas_macro | "),
        ("earlier", "| none over one | 5 | "),
        ("settings", "| transnas_macro | 0.15 | "),
    ],
)
def test_a_benchmark_writes_its_table_and_resumes(name, row, tmp_path, monkeypatch, data_dir):
    run(monkeypatch, name, "--rows", tmp_path)
    files = {path: path.read_bytes() for path in (tmp_path / "quick").iterdir()}
    assert row in files[tmp_path / f"quick/{name}.md"].decode()
    run(monkeypatch, name, "--rows", tmp_path)
    assert {path: path.read_bytes() for path in files} == files


def test_a_script_runs_on_two_workers(tmp_path, data_dir):
    command = [sys.executable, "-m", "experiments.transfer", "--quick", "--workers=2", f"--rows={tmp_path}"]
    assert "| transnas_macro | 32 | 0." in subprocess.check_output(command, text=True, encoding="utf-8")


def test_the_darts_loop_trains_retrains_and_exports(tmp_path, monkeypatch, data_dir):
    run(monkeypatch, "darts_search", data_dir / "samples/cifar10_jpeg.tar.gz", "--folder", tmp_path)
    result = json.loads((tmp_path / "quick/result.json").read_text())
    assert (result["n_labels"], result["n_candidates"], len(result["retrained"])) == (3, 10_000, 1)
    assert load_network(tmp_path / "quick/winner.pt").classes[:2] == ["airplane", "automobile"]
    assert "| the pick | " in (tmp_path / "quick/darts_search.md").read_text()


def test_the_speed_benchmark_writes_its_tables(tmp_path, monkeypatch):
    run(monkeypatch, "speed", "--rows", tmp_path)
    text = (tmp_path / "quick/speed.md").read_text()
    assert "| feature | python, usual |" in text and " in `optimize`)" in text


def test_gpu_benchmark_prints_tables_on_any_device(monkeypatch, capsys, tmp_path):
    for split, label in product(("train", "test"), ("red", "blue")):
        (tmp_path / split / label).mkdir(parents=True)
        for index in range(10):
            Image.new("RGB", (8, 8), label).save(tmp_path / split / label / f"{index}.png")
    run(monkeypatch, "gpu", tmp_path, "darts", "trials", "steps", "scoring", "search")
    output = capsys.readouterr().out
    for row in "| plain loop | ", "| default | ", "| nasbench201 | eager | ", "| mlp | 8 | ", "| random | ":
        assert row in output

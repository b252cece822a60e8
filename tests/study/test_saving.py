import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, InputError, Study

CHOICES = {"width": [4, 8, 16, 32], "depth": [1, 2, 3], "é": [None, True, "x", 0.5]}


def build(config):
    width = config["width"]
    blocks = [nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(config["depth"])]
    return nn.Sequential(nn.Linear(5, width), *blocks)


SPACE = ChoiceSpace(CHOICES, build, (5,))


def begun(space=SPACE, **arguments):
    options = {"pretrain_steps": 20, "width": 16}
    study = Study(space, "minimize", budget=np.int64(20), sample_size=12, model_options=options, **arguments)
    for number, arch in enumerate(study.ask(11)[:9]):
        study.tell(arch, math.nan if number == 4 else (number * 7) % 10)
    return study


@pytest.mark.parametrize(
    "space, name",
    [*product([SPACE, ChoiceSpace(CHOICES)], ["study.json", "study.ckpt"]), ("darts", "study.ckpt")],
)
def test_a_loaded_study_goes_on_as_the_saved_one(tmp_path, space, name):
    study = begun(space)
    study.save(path := tmp_path / "mes données" / name)
    loaded, archs = Study.load(path), study.pool.archs[:48]
    assert np.array_equal(loaded.predict(archs), study.predict(archs))
    assert loaded.pending == study.pending and len(study.pending) == 2 and loaded.remaining() == 12
    assert loaded.estimated_tau() == study.estimated_tau() and loaded.ask(3) == study.ask(3)


def test_a_checkpoint_is_plain_data_and_needs_no_cache(tmp_path, monkeypatch):
    archs = SPACE.enumerate()
    study = begun(scores=pd.DataFrame({"params": [1, None, 3, 2]}, archs[:4]))
    study.save(path := tmp_path / "study.ckpt")
    assert torch.load(path, weights_only=True)["format_version"] == 3
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path / "cache"))
    assert np.array_equal(Study.load(path).predict(archs), study.predict(archs))
    assert not (tmp_path / "cache").exists()


def test_limits_hold_without_build_and_the_space_brings_it_back(tmp_path):
    study = begun(max_params=500)
    study.save(path := tmp_path / "study.json")
    loaded = Study.load(path)
    assert (
        loaded.top(99) == study.top(99) and len(study.top(99)) == 7 * 4
    )  # widths 4 and 8, and 16 at depth 1
    assert loaded.ask(3) == study.ask(3)
    loaded.save(path)
    assert Study.load(path).top(99) == study.top(99) and Study.load(path, SPACE).pool.limits == {
        "params": 500
    }
    with pytest.raises(InputError, match="a file of its own"):
        loaded.save(tmp_path)
    with pytest.raises(InputError, match="cannot make networks"):
        loaded.space.build(study.top(1)[0])
    assert isinstance(Study.load(path, SPACE).space.build(study.top(1)[0]), nn.Sequential)
    with pytest.raises(InputError, match="saved for another space"):
        Study.load(path, ChoiceSpace({"heads": [4, 8]}))
    with pytest.raises(InputError, match="Give it build"):
        Study.load(path, ChoiceSpace({"width": [4, 8]}))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_files_that_are_no_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    begun(ChoiceSpace(CHOICES)).save("good.json")
    text = Path("good.json").read_text()
    Path("cut.json").write_text(text[:100])
    Path("list.json").write_text("[]")
    torch.save({"study": Trap()}, "code.ckpt")
    torch.save(torch.ones(3), "tensor.ckpt")
    for name in "gone.json", "cut.json", "list.json", "code.ckpt", "tensor.ckpt":
        with pytest.raises(InputError, match=f"{name} is not a saved study"):
            Study.load(name)
    assert not Path("sprung").exists()
    Path("new.json").write_text(json.dumps(json.loads(text) | {"format_version": 4}))
    with pytest.raises(InputError, match="has format 4, which is newer"):
        Study.load("new.json")


def test_the_space_may_be_given_again_as_its_file(tmp_path):
    (file := tmp_path / "space.yaml").write_text("choices: {act: [relu, gelu, tanh]}")
    study = Study(file, "maximize")
    study.save(tmp_path / "study.json")
    assert Study.load(tmp_path / "study.json", str(file)).ask(3) == study.ask(3)


@pytest.mark.parametrize("name", ["study.json", "study.ckpt"])
def test_saving_moves_aside_only_a_file_with_other_results(tmp_path, caplog, name):
    first, second = begun(ChoiceSpace(CHOICES)), Study(ChoiceSpace(CHOICES), "minimize")
    first.save(path := tmp_path / name)
    first.tell(first.pending[0], 3)
    first.save(path)
    assert list(tmp_path.iterdir()) == [path] and not caplog.text
    second.tell(first.told[0][0], 99)
    second.save(path)
    aside = path.with_stem("study.1")
    assert f"holds 10 results that this study lacks, so it is kept as {aside.name}" in caplog.text
    assert Study.load(aside).trials.equals(first.trials) and Study.load(path).told == second.told


def test_saving_keeps_a_file_that_is_no_study(tmp_path):
    (path := tmp_path / "results.json").write_text('{"depth=1": 93.1}')
    begun(ChoiceSpace(CHOICES)).save(path)
    assert (tmp_path / "results.1.json").read_text() == '{"depth=1": 93.1}'

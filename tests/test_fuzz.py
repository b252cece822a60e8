"""Seeded damage to valid input. Each parser gives a valid result or one short InputError."""

import random

import numpy as np
import pytest

from trp_lightning import ChoiceSpace, Float, InputError, Int, plugins
from trp_lightning.spaces import get_space
from trp_lightning.tables.header import Columns
from trp_lightning.tables.reading import read_rows

CHOICES = ChoiceSpace({"depth": [1, 2, 3], "lr": [0.001, 0.01], "act": ["relu", "é", None, True]})
RANGES = ChoiceSpace({"n": Int(1, 99), "lr": Float(1e-4, 1, log=True)}, when={"lr": {"n": Int(1, 50)}})
PIECES = [
    *"|~+-_=,;:.%'\"()[]{}&*!#<> \t\r\n\0\\019eé²٣\ufeff",
    "nan",
    "1e999",
    "9" * 5000,
    "(" * 500,
    "!!int ",
]


def damage(text, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 3, 20])
        text = text[:start] + rng.choice(["", text[start:stop] * 2, *rng.sample(PIECES, 3)]) + text[stop:]
    return text


def accepted(read, texts):
    """What ``read`` makes of the texts that it takes. Some must be taken, and some refused."""
    results = []
    for text in texts:
        try:
            results.append(read(text))
        except InputError as error:
            assert len(str(error)) < 1500, text
    assert 0 < len(results) < len(texts)
    return results


@pytest.mark.parametrize("name", [*plugins.names("spaces"), CHOICES, RANGES])
def test_architecture_parsers(name):
    space, rng = get_space(name), random.Random(0)
    archs = space.sample(20, np.random.default_rng(0))
    official = sorted(set(accepted(space.normalize, [damage(rng.choice(archs), rng) for _ in range(3000)])))
    assert official == [space.normalize(arch) for arch in official]
    assert np.isfinite(np.hstack(space.features(official))).all()
    for other in None, 3, b"x", ("a",), {}:
        with pytest.raises(InputError):
            space.normalize(other)


@pytest.mark.parametrize("delimiter, mark", [",.", ";,", "\t."])
def test_the_results_reader(tmp_path, delimiter, mark):
    rng, path, archs = random.Random(0), tmp_path / "results.csv", CHOICES.enumerate()
    cells = [("arch", "value"), *zip(archs, [f"93{mark}15", "", "failed", f"7{mark}5"], strict=False)]
    clean = "".join(delimiter.join(row) + "\n" for row in cells)

    def read(text):
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), errors="replace")
        path.write_bytes(content[: rng.choice([None, None, None, rng.randrange(len(content) + 1)])])
        return [row[:2] for row in read_rows(path, CHOICES.normalize)]

    for rows in accepted(read, [damage(clean, rng) for _ in range(400)]):
        assert all(arch in archs and (value is None or not np.isinf(value)) for arch, value in rows)


EXPORTS = {
    "optuna": "number,value,duration,params_n,state,intermediate_values_1,system_attrs_constraints\n"
    '0,0.5,0 days 00:00:02,1,COMPLETE,0.4,"[-1, 0]"\n1,0.3,0 days 00:00:01,2,PRUNED,0.3,\n',
    "wandb": "summary,config,name\n\"{'value': 0.5, 'loss': nan}\",{'n': 1},a\n{'value': 0.7},{'n': 2},a\n",
    "mlflow": "run_id,status,metrics.value,params.n,tags.mlflow.parentRunId\n"
    "a,FINISHED,0.5,1,\nb,FINISHED,0.6,,a\nc,FAILED,,2,b\n",
    "ray_tune": "value,done,training_iteration,trial_id,config/n\n"
    "0.1,False,1,a,1\n0.5,True,8,a,1\n0.2,True,2,b,2\n",
    "sklearn": "iter,n_resources,param_n,mean_test_score,rank_test_score\n"
    "0,10,1,0.5,2\n0,10,2,0.4,3\n1,30,1,0.6,1\n",
    "lightning": "epoch,step,value,config.n,version\n0,9,0.5,1,a\n1,19,,1,a\n1,19,0.6,1,b\n0,9,0.2,2,c\n",
    "log": "n,epoch,split,value,state\n1,0,val,0.5,\n1,1,val,0.6,done\n1,1,train,0.9,\n2,0,val,0.1,pruned\n",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_damaged_export_gives_valid_rows_or_input_error(tmp_path, name):
    rng = random.Random(0)
    path = tmp_path / "export.csv"
    space = ChoiceSpace({"n": [1, 2]})

    def read(text):
        path.write_text(text, "utf-8")
        return read_rows(
            path, space.normalize, Columns(values=["value", "score"], choices=["n"], sign=1, limits={})
        )

    for rows in accepted(read, [damage(EXPORTS[name], rng) for _ in range(200)]):
        for row in rows:
            assert row.arch in ("n=1", "n=2")
            assert 0 < row.cost <= 1
            assert np.isfinite(list(row.curve.values())).all()


def test_the_yaml_reader(tmp_path):
    rng, path = random.Random(0), tmp_path / "space.yaml"
    clean = "choices:\n  depth: &d [1, 2]\n  more: *d\n  lr: [1e-3, 0.01]\n  act:\n    - relu\n    - 'no'\n"
    clean += "  n: {low: 1, high: 9, type: int, step: 2}\n  x: {low: 0.1, high: 1, log: true}\n"
    clean += "when: {x: {n: {low: 3, high: 5}, depth: [2]}}\n"

    def read(text):
        path.write_bytes(text.encode())
        return ChoiceSpace.from_yaml(path)

    for space in accepted(read, [damage(clean, rng) for _ in range(400)]):
        archs = space.sample(20, np.random.default_rng(0))
        assert [space.format(space.parse(arch)) for arch in archs] == archs

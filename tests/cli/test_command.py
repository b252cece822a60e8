import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from trp_lightning import plugins

MODULE = [sys.executable, "-m", "trp_lightning"]
SCRIPT = [str(Path(sys.executable).with_name("trp"))]


def trp(folder, *arguments, command=MODULE):
    return subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True, timeout=300)


def imported(process):
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines() if "|" in line}


def test_help_fits_one_screen_and_loads_no_torch(tmp_path):
    done = trp(tmp_path, "--help", command=[sys.executable, "-X", "importtime", *MODULE[1:]])
    lines = done.stdout.splitlines()
    assert done.returncode == 0 and len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "hydra" in imported(done) and not imported(done) & {"torch", "numpy", "pandas", "wandb"}
    assert trp(tmp_path, "--help", command=SCRIPT).stdout == done.stdout
    for group in ("spaces", "evaluator", "goal", "budget", "trainer", "logger"):
        assert [name for name in plugins.names(group) if name not in done.stdout] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("goal=foo", "Unknown goal 'foo'. Choose from: rank, search, top."),
        ("-m goal=rank,foo", "Unknown goal 'foo'. Choose from: rank, search, top."),
        ("budget=32", "Unknown budget '32'. Choose from: chebyshev, fixed."),
        ("retrain.tpo=1", "Unknown key 'retrain.tpo'. Choose from: recipe, top."),
        ("logger=[csv,wandb]", "Give one logger"),
        ("seed=${nope}", "Cannot work out seed: Interpolation key 'nope' not found."),
        ("seed", "Write key=value"),
        ("seed=1,2", "Add -m to sweep"),
        ("model._target_=no_such_module.Nope", "No module named 'no_such_module'"),
        ("hydra.run.dir=file/run", "Not a directory"),
    ],
)
def test_a_bad_command_is_one_line(tmp_path, arguments, expected):
    (tmp_path / "file").touch()
    done = trp(tmp_path, *arguments.split())
    assert done.returncode == 1 and not done.stdout
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1 and expected in done.stderr


def test_a_run_in_an_accented_folder_with_the_quoting_that_the_message_shows(tmp_path):
    refused = trp(tmp_path, "hydra.run.dir=mes résultats", command=SCRIPT)
    assert refused.returncode == 1
    [quoted] = shlex.split(refused.stderr.rpartition(": ")[2])
    (tmp_path / "my space.yaml").write_text("choices: {depth: [1, 2, 3], width: [4, 8]}")
    (tmp_path / "train.py").write_text(
        "import sys, warnings, hydra\n"
        "def score(arch):\n"
        "    with warnings.catch_warnings(action='ignore'):  # our whitelist does not bind the user\n"
        "        hydra.utils.instantiate({'_target_': 'fractions.Fraction'})\n"
        "    assert 'wandb' not in sys.modules\n"
        "    if arch == 'depth=1|width=4':\n"
        "        raise MemoryError('too big')\n"
        "    return int(arch[6]) * int(arch[-1])\n"
    )
    options = "evaluator=function evaluator.function=train.py:score direction=maximize goal=search"
    done = trp(tmp_path, quoted, "search_space=my space.yaml", *options.split(), command=SCRIPT)

    assert done.returncode == 0
    warning, *traceback_lines, last_line = done.stderr.splitlines()  # ours, and no library's
    assert all(line.startswith(("Traceback", "  ")) for line in traceback_lines)
    assert last_line == "MemoryError: too big"
    assert warning.startswith("depth=1|width=4 failed") and "too big" in warning
    folder = tmp_path / "mes résultats"
    assert json.loads((folder / "result.json").read_text())["best_value"] == 24
    assert "depth=3|width=8" in done.stdout and str(folder / "report.html") in done.stdout
    assert "depth=3|width=8" in (folder / "report.html").read_text("utf-8")
    assert (folder / "logs" / "metrics.csv").exists() and not (folder / "wandb").exists()


def test_flags_may_stand_anywhere_and_an_unknown_one_is_named(tmp_path):
    assert "seed: 7" in trp(tmp_path, "goal=top", "--cfg", "job", "seed=7").stdout
    assert "unrecognized arguments: --sede=1" in trp(tmp_path, "--sede=1").stderr

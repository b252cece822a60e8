"""Imports run one way, and every option of the config leads somewhere."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from trp_lightning import plugins
from trp_lightning.cli.config import METRIC_NAMES
from trp_lightning.zero_shot.classic import CLASSIC_METRICS
from trp_lightning.zero_shot.metrics import METRICS

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/trp_lightning"
LAYERS = """
    errors watchdog processes urls objectives files databases plugins memory runtime tables spaces
    zero_shot benchmarks training predictors samplers study evaluators integrations report sweep cli
    __init__ __main__
""".split()  # noqa: SIM905


def imports():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
                yield from ((layer, (prefix + alias.name).split(".")) for alias in node.names)


def test_a_layer_imports_only_earlier_ones():
    inner = {(layer, name[1]) for layer, name in imports() if name[0] == "trp_lightning"}
    assert {(a, b) for a, b in inner if LAYERS.index(b) > LAYERS.index(a)} == set()


def test_no_predictor_can_reach_a_table_of_labels():
    used = {
        name[1]
        for layer, name in imports()
        if layer in ("predictors", "samplers") and name[0] == "trp_lightning"
    }
    assert not used & {"benchmarks", "evaluators", "study"}


def test_only_the_command_line_knows_hydra_and_nothing_imports_its_internals():
    used = [(layer, name) for layer, name in imports() if name[0] in ("hydra", "omegaconf")]
    assert {layer for layer, _ in used} == {"cli"}
    assert not [name for _, name in used if any(part.startswith("_") for part in name)]


def test_importing_the_package_loads_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, trp_lightning; sys.exit('torch' in sys.modules)"], check=True
    )


@pytest.mark.parametrize("group", ["spaces", "model", "budget", "evaluator"])
def test_every_config_names_code(group):
    for name in plugins.names(group):
        assert callable(resolve_name(plugins.settings(group, name)["_target_"]))


def test_every_metric_has_a_config():
    assert set(METRIC_NAMES) == {*METRICS, *CLASSIC_METRICS}


def test_links_in_the_docs_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

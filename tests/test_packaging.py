import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_wheel_is_complete_and_runs_from_another_folder(tmp_path, monkeypatch):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    for folder in "src", "conf":
        shutil.copytree(ROOT / folder, source / folder)
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / file, source)
    code = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # setuptools would warn of it
    built = subprocess.run(
        [sys.executable, "-c", code], cwd=source, capture_output=True, text=True, check=True
    )
    assert "warning" not in built.stderr.lower()
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def files(folder, prefix=""):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return {prefix + path.relative_to(folder).as_posix() for path in paths}

    expected = files(source / "src/trp_lightning") | files(source / "conf", "conf/")
    assert files(site / "trp_lightning") == {name for name in expected if not name.endswith(".pyc")}
    assert {"py.typed", "conf/config.yaml", "zero_shot/scores/nasbench201.csv"} <= expected
    assert "trp = trp_lightning.cli:main" in next(site.glob("*.dist-info/entry_points.txt")).read_text()

    # -S leaves out the editable install, so nothing can come from the checkout.
    elsewhere.mkdir()
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    command = [
        sys.executable,
        "-S",
        "-m",
        "trp_lightning",
        "budget=fixed",
        "budget.labels=8",
        "hydra.run.dir=run",
    ]
    done = subprocess.run(
        command, cwd=elsewhere, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads((elsewhere / "run/result.json").read_text())["kendall_tau"] > 0.5
    assert (elsewhere / "run/report.html").exists()


def test_the_tested_versions_fit_the_bounds_and_every_claimed_python():
    lines = (ROOT / "constraints.txt").read_text().splitlines()[1:]
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    assert not any("+" in version for version in pins.values())  # PyPI has no local versions
    claimed = ["3.14.1", "3.15.1"]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(["3.13.1", *claimed])) == claimed
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
        supported = SpecifierSet(metadata(requirement.name).get("Requires-Python", ""))
        assert list(supported.filter(claimed)) == claimed

import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from trp_lightning.cli.config import plain_config
from trp_lightning.cli.job import run
from trp_lightning.sweep.placement import placed

SPACE = "choices: {depth: [1, 2, 3, 4, 5], width: [8, 16, 32, 64], act: [relu, gelu, tanh]}"


@pytest.fixture
def values():
    """The 60 architectures of space.yaml, all with different results."""
    return {
        f"depth={depth}|width={width}|act={act}": depth + width / 37 + bonus
        for depth in range(1, 6)
        for width in (8, 16, 32, 64)
        for act, bonus in (("relu", 0.31), ("gelu", 0.57), ("tanh", 0))
    }


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs a job in this process and a fresh folder. The slow report is drawn only if asked for."""
    (home := tmp_path / "mes données 1").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("space.yaml").write_text(SPACE)

    def job(*overrides, folder="run", report=False):
        with initialize_config_module("trp_lightning.conf"):
            usual = ["search_space=space.yaml", "direction=maximize"]
            composed = compose("config", [*usual, *overrides], return_hydra_config=True)
        config = plain_config(
            OmegaConf.masked_copy(composed, [k for k in composed if k != "hydra"]), composed.hydra
        )
        with pytest.MonkeyPatch.context() as patch, placed(config, None) as config:
            if not report:
                patch.setattr("trp_lightning.report.tracking.write_report", lambda *_: None)
            return run(config, Path(folder))

    return job

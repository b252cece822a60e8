"""Ranges, conditions and changed spaces on the command line."""

from pathlib import Path

import pandas as pd

SPACE = """
choices:
  block: [conv, attention]
  heads: [2, 4]
  lr: {low: 1e-4, high: 1e-1, log: true}
%s
when: {heads: {block: [attention]}}
"""
TRAIN = (
    "def score(arch, trial):\n    return 70 + trial.params.get('heads', 0) - abs(trial.params['lr'] - 0.01)"
)
FUNCTION = ("evaluator=function", "evaluator.function=train.py:score", "goal=search")
MANUAL = ("evaluator=manual", "evaluator.path=results.csv")


def test_a_search_over_ranges_goes_on_after_the_space_gains_a_choice(job):
    Path("space.yaml").write_text(SPACE % "")
    Path("train.py").write_text(TRAIN)
    first = job(*FUNCTION, "goal.evaluations=10", report=True)
    assert "heads=4" in first["best_arch"] and first["best_arch"] in Path("run/report.html").read_text()
    Path("space.yaml").write_text(SPACE % "  norm: [yes, no]")
    second = job(*FUNCTION, "goal.evaluations=12", "backfill={norm:false}")
    assert second["n_labels"] == len(pd.read_csv("run/evaluations.csv")) == 12
    assert second["best_value"] >= first["best_value"] and "norm=" in second["best_arch"]


def test_a_spreadsheet_goes_on_after_the_space_gains_a_choice(job):
    Path("space.yaml").write_text(SPACE % "")
    job(*MANUAL)
    pd.read_csv("run/next.csv").assign(value=range(8)).to_csv("results.csv", index=False)
    best = job(*MANUAL)["best_arch"]
    Path("space.yaml").write_text(SPACE % "  norm: [yes, no]")
    result = job(*MANUAL, "backfill={norm:false}")
    assert (result["n_labels"], result["best_arch"]) == (8, f"{best}|norm=False")

"""Runs tests/gpu, and counts each file's outcomes."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

ROOT = Path(__file__).parents[2]
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}


def run_checks(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    report_path = work_directory / "junit.xml"
    process_count = 0 if is_quick else 6
    options = ["-q", "--tb=short", f"--numprocesses={process_count}", f"--junitxml={report_path}"]
    subprocess.run([sys.executable, "-m", "pytest", *options, "tests/gpu"], cwd=ROOT)
    rows = []
    for case in ElementTree.parse(report_path).iter("testcase"):
        outcome = next((OUTCOMES[child.tag] for child in case if child.tag in OUTCOMES), "passed")
        rows.append({"tests": case.get("classname"), "outcome": outcome})
    frame = pd.DataFrame(rows)
    return pd.crosstab(frame.tests, frame.outcome).reindex(
        columns=["passed", "failed", "skipped"], fill_value=0
    )

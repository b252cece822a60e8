"""Ends a sweep with its tables and report. ``python -m trp_lightning.sweep.summary FOLDER`` does so again."""

import argparse
import sys
from pathlib import Path

import pandas as pd

from trp_lightning.errors import InputError
from trp_lightning.report.pages import write_page
from trp_lightning.sweep import ledger
from trp_lightning.sweep.curves import panels
from trp_lightning.sweep.tables import job_table, readable, setting_table
from trp_lightning.tables.writing import write_csv

CAUSES_SHOWN = 5


def summarize(sweep: Path) -> None:
    """Write and print what the jobs have found. Then raise ``InputError`` if any failed."""
    if not (entries := ledger.entries(sweep)):
        raise InputError(f"No job of a sweep has started in {sweep}.")
    jobs = job_table(entries)
    settings, failed = setting_table(jobs), jobs.dropna(subset="error")
    write_csv(sweep / "jobs.csv", jobs)
    write_csv(sweep / "summary.csv", settings)
    table = readable(settings)
    write_page(
        "sweep",
        sweep / "report.html",
        tables=list(table.groupby(level=0, sort=False)),
        panels=panels(jobs, sweep),
        jobs=jobs.astype(object).where(jobs.notna(), None).to_dict("records"),
    )
    if len(failed) < len(jobs):
        print(f"\n{_as_text(table)}\nMeans over seeds, with 95% intervals. Files: {sweep}", flush=True)
    if len(failed):
        causes = [
            f"\n  {' '.join(f'#{job}' for job in numbers)}: {cause}"
            for cause, numbers in failed.groupby("error", sort=False).job
        ]
        listed = "".join(causes[:CAUSES_SHOWN])
        raise InputError(f"{len(failed)} of {len(jobs)} jobs failed (jobs.csv has every cause).{listed}")


def _as_text(table: pd.DataFrame) -> str:
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines, above = [], ""
    for caveat, row in zip(["", *table.index], rows, strict=True):
        if caveat != above:
            lines.append(f"\n[{caveat}]")
        lines.append("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
        above = caveat
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Summarise the jobs of a sweep, finished or not.")
    parser.add_argument("folder", type=Path)
    try:
        summarize(parser.parse_args().folder)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")

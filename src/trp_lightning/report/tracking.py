"""Opens and closes a job's logger, and publishes what the job found."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd
from lightning.pytorch.loggers import Logger

from trp_lightning.report.plots import best_so_far
from trp_lightning.report.record import RunRecord
from trp_lightning.report.run_page import is_within, write_report


@runtime_checkable
class Tracker(Protocol):
    """A logger that takes more than numbers. Naming it so keeps wandb out of runs that do not ask for it."""

    def log_config(self, config: dict[str, Any]) -> None: ...

    def log_record(self, record: RunRecord) -> None: ...

    def close(self, failed: bool) -> None: ...


@contextmanager
def tracking(logger: Logger, config: dict[str, Any]) -> Iterator[Logger]:
    failed = True
    try:
        if isinstance(logger, Tracker):
            logger.log_config(config)
        yield logger
        failed = False
    finally:
        if isinstance(logger, Tracker):
            logger.close(failed)
        logger.save()


def publish(record: RunRecord, folder: Path, logger: Logger) -> None:
    """Write ``report.html``, and log what is known only at the end."""
    write_report(record, folder / "report.html")
    fit = record.curve[["labels", "curve_tau", "chebyshev_fit", "marginal_benefit"]]
    for step, row in fit.dropna(subset="chebyshev_fit").add_prefix("budget/").iterrows():
        logger.log_metrics(row.dropna().to_dict(), step=step)
    stop = record.result["n_labels"]
    logger.log_metrics({"budget/labels": stop, "budget/stopped_at": stop}, step=len(fit))
    best = best_so_far(record.evaluations.value.where(is_within(record)), record.result["direction"])
    steps = pd.DataFrame({"best_so_far": best})
    if record.trade_off:
        named = record.trade_off.trained.reindex(record.evaluations.arch).set_axis(best.index)
        steps = steps.join(named.add_prefix("results/"))
    for count, row in steps.dropna(how="all").iterrows():
        logger.log_metrics({"evaluations": count, **row.dropna()}, step=count)
    if isinstance(logger, Tracker):
        logger.log_record(record)

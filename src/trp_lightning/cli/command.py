"""The ``trp`` command: one job or a sweep, with each fault as a plain message."""

import atexit
import gc
import multiprocessing
import os
import sys
import traceback
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, execution_whitelist
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from trp_lightning.cli import passwords
from trp_lightning.cli.config import plain_config
from trp_lightning.cli.messages import explain, quoted
from trp_lightning.errors import InputError
from trp_lightning.report import terminal
from trp_lightning.sweep import ledger, placement
from trp_lightning.urls import redact_text
from trp_lightning.watchdog import exit_with_parent


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and they are worded here
    sys.path.append("")  # for callbacks in the working directory
    SweepStart.folder = None
    faults = []
    try:
        sys.argv[1:] = map(passwords.hide_passwords_in_argument, sys.argv[1:])
        # A config is its user's program, and may name any callback or log handler.
        whitelist = UNSAFE_DISABLE_EXECUTION_CHECKS
        hydra.main("pkg://trp_lightning.conf", "config", execution_whitelist=whitelist)(job)()
    except KeyboardInterrupt:
        faults.append("Interrupted.")
    except (HydraException, OmegaConfBaseException, OSError, RuntimeError, ValueError) as error:
        faults.append(f"Error: {explain(error)}")
    if (sweep := SweepStart.folder) and ledger.entries(sweep):
        from trp_lightning.sweep.summary import summarize

        try:
            summarize(sweep)
        except (InputError, OSError) as error:
            faults.append(f"Error: {error}")
        if faults:
            faults.append(_resume("hydra.sweep.dir", sweep))
    if faults:
        sys.exit(redact_text("\n".join(faults)))


def job(composed: DictConfig) -> None:
    """What Hydra calls for each job, perhaps in another process."""
    settings = HydraConfig.get()
    passwords.hide_passwords_in_config(composed)  # a copy, which submitit pickles with the result
    folder = Path(settings.runtime.output_dir)
    if settings.mode == RunMode.MULTIRUN:
        sweep, overrides = _sweep_folder(settings), list(settings.overrides.task)
        entry = ledger.attempt(sweep, settings.job.num, overrides, folder, lambda: _run(composed, sweep))
        print(terminal.job_line(entry), flush=True)
        return
    initial_record_count = _count_trial_records(folder)
    try:
        print(terminal.summary(_run(composed, None), folder))
    except (InputError, OSError) as error:
        lines = [redact_text(f"Error: {error}").rstrip()]
        if _count_trial_records(folder) > initial_record_count:  # it was not refused at the start
            lines.append(_resume("hydra.run.dir", folder))
        sys.exit("\n".join(lines))
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. {_resume('hydra.run.dir', folder)}")
    except Exception:  # a bug keeps its traceback, which main would cut to one line
        sys.exit(redact_text(traceback.format_exc()))


class SweepStart(Callback):
    """Tells ``main`` where the sweep is, so that it is summarised however it ends."""

    folder: Path | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepStart.folder = _sweep_folder(config.hydra)
        ledger.clear(SweepStart.folder)
        placement.remember_gpus()
        if config.hydra.launcher._target_.endswith(".SlurmLauncher"):
            from trp_lightning.study.slurm import install_job_watcher

            install_job_watcher()


def _run(composed: DictConfig, sweep: Path | None) -> dict[str, Any]:
    settings = HydraConfig.get()
    try:
        config = plain_config(composed, settings, sweep)
    except OmegaConfBaseException as error:
        raise InputError(explain(error)) from error
    launcher = settings.launcher._target_.rpartition(".")[2] if sweep else None
    # A cluster's scheduler shares out the machine itself. Joblib divides the cores, but not the GPUs.
    shared = sweep if launcher in ("JoblibLauncher", "LocalLauncher") else None
    parent = multiprocessing.parent_process()
    if launcher == "JoblibLauncher" and parent and parent.pid:
        exit_with_parent(parent.pid)
    if all_start_at_once := launcher == "LocalLauncher":
        placement.restore_gpus()
    with (
        placement.cores(sweep, settings.launcher.cpus_per_task or 1)
        if sweep and all_start_at_once
        else nullcontext()
    ):
        if "trp_lightning.cli.job" not in sys.modules:
            atexit.register(_leave_quickly)  # before the libraries register theirs, so it runs after them
            gc.disable()  # the imports make a million lasting objects, which it need never look through
        from trp_lightning.cli.job import run

        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        with (
            placement.placed(config, shared) as config,
            chdir(Path.cwd()),  # a user's function may leave it
            execution_whitelist(None, reset=True),  # or call instantiate itself
        ):
            return run(config, Path(settings.runtime.output_dir))


def _count_trial_records(run_directory: Path) -> int:
    journal = run_directory / "journal.log"
    return journal.read_bytes().count(b'{"trial":') if journal.is_file() else 0


def _leave_quickly() -> None:
    """Skip Python's last search for cycles, which takes seconds, and Triton's report of them as leaks."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _sweep_folder(settings: Any) -> Path:
    return Path(settings.runtime.cwd, str(settings.sweep.dir))


def _resume(key: str, folder: Path) -> str:
    return f"To resume, run the same command with {quoted(key, str(folder))}"

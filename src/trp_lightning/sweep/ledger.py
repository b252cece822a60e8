"""What became of each job of a sweep. It is kept in files, since jobs may run on other machines."""

import json
import os
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trp_lightning.errors import InputError
from trp_lightning.files import replacing
from trp_lightning.urls import redact_text

UNFINISHED = "did not finish"


def clear(sweep: Path) -> None:
    """Forget an earlier sweep in this folder. Its jobs' own folders stay, so they resume."""
    if (sweep / ".jobs").exists():
        shutil.rmtree(sweep / ".jobs")


def attempt(
    sweep: Path, number: int, overrides: list[str], folder: Path, run: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Run a job and return its entry. A failure is recorded, not raised, so the other jobs go on."""
    entry: dict[str, Any] = {"job": number, "overrides": overrides, "folder": os.path.relpath(folder, sweep)}
    _write(sweep, entry | {"error": UNFINISHED, "result": {}})  # stands if the process is killed
    (folder / "error.txt").unlink(missing_ok=True)
    try:
        entry |= {"error": None, "result": run()}
    except (InputError, OSError) as error:
        entry |= {"error": redact_text(str(error)), "result": {}}
    except Exception as error:
        (folder / "error.txt").write_text(redact_text(traceback.format_exc()), "utf-8")
        entry |= {
            "error": f"{redact_text(repr(error)):.200} (traceback in {folder / 'error.txt'})",
            "result": {},
        }
    _write(sweep, entry)
    return entry


def entries(sweep: Path) -> list[dict[str, Any]]:
    """One for each job that has started, in the sweep's order."""
    found = [json.loads(path.read_bytes()) for path in (sweep / ".jobs").glob("[0-9]*.json")]
    return sorted(found, key=lambda entry: entry["job"])


def _write(sweep: Path, entry: dict[str, Any]) -> None:
    (sweep / ".jobs").mkdir(parents=True, exist_ok=True)
    with replacing(sweep / ".jobs" / f"{entry['job']}.json") as partial:
        partial.write_text(json.dumps(entry))

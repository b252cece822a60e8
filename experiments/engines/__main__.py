"""Workers on real engines and servers.

    python -m experiments.engines [joblib postgres ray slurm dashboard]

Each check raises if it fails, and otherwise adds its line to results/engines.md. ``ray`` and ``dashboard``
need ``pip install ray optuna-dashboard``, and ``slurm`` the cluster of ``slurm.sh``. The dashboard does not
start beside BoTorch.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import requests

from experiments.engines.servers import create_database, start_postgresql
from experiments.harness import RESULTS
from trp_lightning import ChoiceSpace, Float, InputError, Study, Trial

SPACE = ChoiceSpace(
    {"depth": [1, 2, 3, 4, 6, 8], "width": [8, 16, 32, 64, 128], "lr": Float(1e-4, 1, log=True)}
)


def training(seconds: float, kills: range = range(0)) -> Callable:
    """Sleeps for a fifth of ``seconds`` to five times that, and kills its process in the trials ``kills``.

    It spares a retry, since a study gives up an architecture after three tries.
    """

    def train(arch: str, trial: Trial) -> float:
        time.sleep(seconds * 5 ** np.random.default_rng(trial.number).uniform(-1, 1))
        if trial.number in kills and not trial.folder.exists():
            trial.folder.mkdir(parents=True)
            os.kill(os.getpid(), signal.SIGKILL)
        depth, width, rate = trial.params.values()
        return np.log(depth * width) - (np.log10(rate) + 2) ** 2

    return train


def search(evaluations: int, storage: str = "run") -> Study:
    return Study(SPACE, "maximize", "search", evaluations=evaluations, storage=storage)


def checked(study: Study) -> str:
    trials = study.trials
    complete = trials.arch[trials.state == "complete"]
    assert len(complete) == complete.nunique() == study.settings.evaluations, trials
    assert set(trials.state) <= {"complete", "interrupted"} and set(trials.arch) == set(complete), trials
    again = len(trials) - len(complete)
    processes = len({trial.worker.rsplit(":", 2)[0] for trial in study.history.trials})
    return f"{len(complete)} different results from {processes} processes, and {again} trained again"


def wait_for(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def joblib() -> str:
    start = time.time()
    (study := search(60)).optimize(training(5), workers=4)
    whole, trials = time.time() - start, study.history.trials
    first, last = min(t.started for t in trials), max(t.started for t in trials)
    busy = sum(min(t.started + t.seconds, last) - t.started for t in trials) / (4 * (last - first))
    overall = sum(t.seconds for t in trials) / (4 * whole)
    return (
        f"4 workers were busy {busy:.1%} of the time from the first training's start to the last one's, "
        f"and {overall:.1%} of the whole call; {checked(study)}"
    )


def postgres() -> str:
    with start_postgresql() as admin_url:
        study = search(96, create_database(admin_url))
        study.optimize(training(4, kills=range(20, 70, 9)), workers=16)
        return f"16 workers, some killed: {checked(study)}"


def ray() -> str:
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
    (study := search(18)).optimize(training(1, kills=range(5, 6)), workers=3, engine="ray")
    ray.shutdown()
    return f"3 workers, 1 kill: {checked(study)}"


def slurm() -> str:
    """A job has two minutes, and SLURM warns it from 30 to 90 seconds before their end."""
    from trp_lightning.study.engines import slurm_engine

    def jobs(*options: str) -> list[str]:
        return subprocess.check_output(["squeue", "--noheader", "--format=%i", *options], text=True).split()

    def requeued() -> int:
        return sum(path.read_text().count("Requeued job") for path in Path("slurm").glob("*.out"))

    engine, study = slurm_engine(Path.cwd(), time=2, signal_delay_s=30), search(60)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(study.optimize, training(5), workers=2, engine=engine)
        wait_for(lambda: requeued() >= 2 and jobs("--states=RUNNING") and study.pending)
        subprocess.run(["scancel", *jobs()], check=True)
        assert isinstance(run.exception(), InputError) and "cancelled" in str(run.exception()), (
            run.exception()
        )
    assert not study.pending and not jobs()
    before = requeued()
    (study := search(60)).optimize(training(0.1), workers=2, engine=engine)
    return f"2 jobs, {before} timeouts that were requeued, cancelled, and resumed: {checked(study)}"


def dashboard() -> str:
    study = search(8)
    study.optimize(training(0), 6)
    study.report(study.ask()[0], 1.0, step=1)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("optuna-dashboard")
    with subprocess.Popen([program, "run/journal.log", f"--port={port}", "--quiet"]) as process:
        try:
            wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            (session := requests.Session()).trust_env = False
            shown = json.loads(session.get(f"http://127.0.0.1:{port}/api/studies/0").text)["trials"]
        finally:
            process.terminate()
    assert [trial["state"] for trial in shown] == ["Complete"] * 6 + ["Running"] and shown[-1][
        "intermediate_values"
    ]
    assert all(len(trial["params"]) == 3 for trial in shown)
    return "it shows 6 results and 1 running training, with their choices and its curve"


def main() -> None:
    checks = {check.__name__: check for check in (joblib, postgres, ray, slurm, dashboard)}
    path = RESULTS / "engines.md"
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(line := f"- **{name}**: {checks[name]()}.")
        kept = (
            [old for old in path.read_text().splitlines() if not old.startswith(f"- **{name}**")]
            if path.exists()
            else []
        )
        path.write_text("\n".join(sorted([*kept, line])) + "\n")


if __name__ == "__main__":
    main()

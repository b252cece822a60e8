"""Where workers run. An engine is anything with ``submit(task)``, as submitit's executors are.

What ``submit`` returns needs ``done``, ``result`` and ``cancel``.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from joblib.externals.loky.process_executor import ProcessPoolExecutor

from trp_lightning.errors import InputError
from trp_lightning.processes import create_process_pool
from trp_lightning.runtime import start_method
from trp_lightning.training.devices import get_devices, visible_alone
from trp_lightning.urls import get_password_variables


class Handle(NamedTuple):
    """A future that can be cancelled while it runs."""

    future: Future
    cancel: Callable[[], Any]

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> Any:
        return self.future.result()


class JoblibEngine:
    """Processes on this machine, which share out its cores. Each sees only one of the ``devices``.

    They are loky's, which neither run the user's command again nor need a script, so a notebook will do.
    """

    def __init__(self, workers: int, devices: Sequence[str] | None = None) -> None:
        if multiprocessing.current_process().daemon:
            raise InputError("A daemon process cannot start workers. Use one worker, and one device.")
        self.threads = os.environ.get("OMP_NUM_THREADS", str(max(1, joblib.cpu_count() // workers)))
        self._users: list[tuple[Any, list[Future]]] = [(each, []) for each in get_devices(devices or "auto")]

    def submit(self, task: Callable[[], Any]) -> Handle:
        device, users = min(self._users, key=lambda pair: sum(not user.done() for user in pair[1]))
        pool = create_process_pool(1, {"OMP_NUM_THREADS": self.threads, **visible_alone(device)})
        group = pool.submit(_lead_group)
        users.append(future := pool.submit(_as_child, task, start_method()))
        return Handle(future, partial(_stop, pool, group))


def _lead_group() -> int | None:
    """A process group lets us end whatever a dead worker's training has started. Windows has none."""
    if sys.platform == "win32":
        return None
    os.setpgid(0, 0)
    return os.getpid()


def _stop(pool: ProcessPoolExecutor, group: Future) -> None:
    if group.done() and not group.exception() and group.result():
        with suppress(OSError):
            os.killpg(group.result(), signal.SIGKILL)
    pool.shutdown(kill_workers=True)


def _as_child(task: Callable[[], Any], method: str) -> Any:
    multiprocessing.set_start_method(method, force=True)  # or a DataLoader's workers would be loky's
    return task()


class RayEngine:
    """Tasks on the Ray cluster that is connected, or that ``RAY_ADDRESS`` names, or else on a new local one.

    Args:
        **options: those of ``ray.remote``. By default a worker takes one GPU if the cluster has any.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options

    def submit(self, task: Callable[[], Any]) -> Handle:
        try:
            import ray
        except ImportError:
            raise InputError('Ray is not installed. In a clone, run: pip install ".[ray]"') from None
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init()
        gpu_count = min(1, ray.cluster_resources().get("GPU", 0))
        options: dict[str, Any] = {"num_gpus": gpu_count, "max_retries": 0, **self.options}
        reference = ray.remote(**options)(_run_with_variables).remote(task, get_password_variables())
        return Handle(reference.future(), partial(ray.cancel, reference, force=True))


def _run_with_variables(task: Callable[[], Any], variables: dict[str, str]) -> Any:
    """Ray's workers do not inherit the environment, and Ray would log a ``runtime_env``."""
    os.environ.update(variables)
    return task()


def slurm_engine(folder: Path, **parameters: Any) -> Any:
    """submitit's executor, with its logs in the run's ``folder``. Parameters that are None are left out."""
    try:
        import submitit
    except ImportError:
        raise InputError('submitit is not installed. In a clone, run: pip install ".[sweep]"') from None
    try:
        executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=100)
        executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
    except (RuntimeError, ValueError) as error:  # no SLURM here, or an unknown parameter
        raise InputError(f"Cannot use SLURM: {error}") from error
    return executor


def engine_of(engine: Any, workers: int, devices: Sequence[str] | None) -> Any:
    if engine in (None, "joblib"):
        return JoblibEngine(workers, devices)
    if engine == "ray":
        return RayEngine()
    if not hasattr(engine, "submit"):
        raise InputError(f"engine must be 'joblib', 'ray' or an executor of submitit, not {engine!r:.80}.")
    if "submitit" in sys.modules:  # it is an optional dependency
        from trp_lightning.study.slurm import install_job_watcher

        install_job_watcher()
    return engine

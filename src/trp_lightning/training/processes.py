"""Runs the final trainings side by side, one process to a device."""

import multiprocessing
import time
from collections import deque
from collections.abc import Iterator, Sequence

import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from trp_lightning.errors import InputError
from trp_lightning.processes import create_process_pool
from trp_lightning.training.job import Job, Outcome

type Group = Sequence[torch.device]  # the devices of one training; several mean DDP


def run_jobs(jobs: Sequence[Job], groups: Sequence[Group]) -> Iterator[tuple[Job, Outcome]]:
    """Give each job the next free group of devices, and yield its outcome as soon as it is known."""
    waiting: deque[Job] = deque()
    for job in jobs:
        if outcome := job.finished():
            yield job, outcome
        else:
            waiting.append(job)
    processes = sum(map(len, groups))
    if processes == 1:
        yield from ((job, job.run(groups[0])) for job in waiting)
        return
    if multiprocessing.current_process().daemon:
        raise InputError("A daemon process cannot start the workers for several devices. Use devices=1.")

    free, threads = deque(groups), max(1, torch.get_num_threads() // processes)
    running: list[_Team] = []
    try:
        while waiting or running:
            while waiting and free:
                running.append(_Team(waiting.popleft(), free.popleft(), threads))
            time.sleep(0.05)
            for team in [team for team in running if team.ended()]:
                outcome = team.outcome()
                team.stop()
                running.remove(team)
                free.append(team.group)
                yield team.job, outcome
    finally:
        for team in running:
            team.stop()


class _Team:
    """The processes of one training. When one fails, all are stopped: the others would wait for ever."""

    def __init__(self, job: Job, group: Group, threads: int) -> None:
        self.job, self.group = job, group
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "NODE_RANK": "0"}
        env |= {"OMP_NUM_THREADS": str(threads), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        # LOCAL_RANK tells Lightning that the processes exist already.
        self.pools = [create_process_pool(1, env | {"LOCAL_RANK": str(rank)}) for rank in range(len(group))]
        self.ranks = [pool.submit(job.run, group, rank) for rank, pool in enumerate(self.pools)]

    def ended(self) -> bool:
        done = [rank for rank in self.ranks if rank.done()]
        return self.ranks[0] in done or any(rank.exception() or rank.result().cause for rank in done)

    def outcome(self) -> Outcome:
        done = [rank for rank in self.ranks if rank.done()]
        if any(isinstance(rank.exception(), TerminatedWorkerError) for rank in done):
            return Outcome(cause="the training process was killed, probably for lack of memory")
        outcomes = [rank.result() for rank in done]
        return next((outcome for outcome in outcomes if outcome.cause), outcomes[0])

    def stop(self) -> None:
        for pool in self.pools:
            pool.shutdown(kill_workers=True)

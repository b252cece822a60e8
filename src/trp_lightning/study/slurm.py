"""Makes submitit wait for a SLURM job that is alive in a state that it does not know."""

from functools import cache

from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

# A preempted job is requeued, so PREEMPTED is not among them. sacct may append text, as in "CANCELLED by 0".
FINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "REVOKED",
    "TIMEOUT",
)
MAX_POLL_SECONDS = 600  # submitit's own


class FinalStateWatcher(SlurmInfoWatcher):
    """submitit's own watcher takes ``SUSPENDED`` or ``RESIZING`` as final, and stops polling that job."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).startswith(FINAL_STATES)


@cache
def install_job_watcher() -> None:
    SlurmJob.watcher = FinalStateWatcher(delay_s=MAX_POLL_SECONDS)

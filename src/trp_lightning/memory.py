"""The host memory that this process may use, within the limits of its container or SLURM job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controller's name in MEMBERSHIP_PATH, which is empty in cgroup v2: the file of the limit, and the
# key in memory.stat of the memory that the kernel cannot reclaim.
CONTROLLERS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


class Cgroup(NamedTuple):
    directory: Path
    limit: int  # in bytes
    used_key: str

    def read_used_memory(self) -> int:
        path = self.directory / "memory.stat"
        lines = path.read_text().splitlines() if path.exists() else []
        return int(dict(map(str.split, lines)).get(self.used_key, 0))


def get_total_memory() -> int:
    """Return the bytes of the machine, or the smallest cgroup limit if that is lower."""
    return min([psutil.virtual_memory().total, *read_memory_limits()])


def get_available_memory() -> int:
    """Return the bytes that can still be allocated."""
    remainders = [cgroup.limit - cgroup.read_used_memory() for cgroup in _read_cgroups()]
    return min([psutil.virtual_memory().available, *remainders])


def read_memory_limits() -> list[int]:
    """Return the limit, in bytes, of each cgroup that has one."""
    return [cgroup.limit for cgroup in _read_cgroups()]


def _read_cgroups() -> Iterator[Cgroup]:
    """Yield this process's cgroup and each of its ancestors, if they have a limit."""
    if not MEMBERSHIP_PATH.exists():
        return
    for line in MEMBERSHIP_PATH.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in CONTROLLERS:
            continue
        limit_file, used_key = CONTROLLERS[controller]
        cgroup = PurePosixPath(path.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = CGROUP_ROOT / controller / ancestor
            with suppress(OSError, ValueError):  # a container mounts only its own; no limit reads "max"
                yield Cgroup(directory, int((directory / limit_file).read_text()), used_key)

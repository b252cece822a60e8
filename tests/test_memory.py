import psutil
import pytest

from trp_lightning import memory

MEGABYTE = 2**20


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(memory, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    return write


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        pytest.param(
            "0::/",
            {"memory.max": 100 * MEGABYTE, "memory.stat": f"anon {30 * MEGABYTE}\nfile {60 * MEGABYTE}"},
            id="v2 container",
        ),
        pytest.param(
            "0::/job_1/step_0",
            {
                "job_1/memory.max": 100 * MEGABYTE,
                "job_1/memory.stat": f"anon {30 * MEGABYTE}",
                "job_1/step_0/memory.max": "max",
                "job_1/step_0/memory.stat": "anon 0",
            },
            id="v2 limit on an ancestor",
        ),
        pytest.param(
            "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
            {
                "memory/memory.limit_in_bytes": 100 * MEGABYTE,
                "memory/memory.stat": f"total_rss {30 * MEGABYTE}",
            },
            id="v1 container",
        ),
    ],
)
def test_memory_respects_cgroup_limit(write_cgroups, membership, files):
    write_cgroups(membership, files)
    assert memory.get_total_memory() == 100 * MEGABYTE
    assert memory.get_available_memory() == 70 * MEGABYTE


@pytest.mark.usefixtures("write_cgroups")
def test_total_memory_without_cgroups_is_that_of_machine():
    assert memory.get_total_memory() == psutil.virtual_memory().total

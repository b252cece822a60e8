"""The real command in real processes, under signals, failing disks and a memory cap."""

import os
import re
import shutil
import signal
import time

import pytest

from experiments.break_it import ROUTES, finish, kill_and_resume, launch, lines, start

# What a run's process does first.
HOUR_LONG_TRAININGS = """
import os, signal
os.environ["TRAINING_SECONDS"] = "3600"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
"""
FILE_SIZE_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"
READ_ONLY_CACHE = """
import errno, os, sys
def refuse(event, args):  # permissions would not stop root
    writes = event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(args[0]).startswith(os.environ["TRP_CACHE_DIR"]):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(args[0]))
sys.addaudithook(refuse)
"""
MEMORY_CAP = """
import psutil, resource
cap = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
"""


@pytest.fixture(scope="module")
def first_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("undisturbed")


@pytest.fixture(scope="module")
def undisturbed(first_folder):
    return finish(first_folder)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "mes données 1").mkdir()
    return folder


def last_words(process, folder):
    process.join(60)
    process.kill()
    output = lines(folder / "output.txt")
    assert process.exitcode == 1, output
    traceback_count = sum(line.startswith("Traceback") for line in output)
    assert traceback_count == output.count("RuntimeError: diverged"), output  # only the training's own
    return "".join(re.findall(r"(?ms)^(?:Error:|Interrupted\.).*", "\n".join(output)))


@pytest.mark.parametrize("route", ROUTES)
def test_kill_9(tmp_path, route):
    tally = kill_and_resume(tmp_path, kills=3, route=route)
    assert (tally["lost"], tally["paid twice"], tally["different results"]) == (0, 0, 0)
    assert sum(count for name, count in tally.items() if "evaluations" in name) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_long_training_at_once(folder, number):
    process = start(folder, HOUR_LONG_TRAININGS)
    while process.is_alive() and not lines(folder / "started.txt"):
        time.sleep(0.02)
    os.kill(process.pid, number)
    assert last_words(process, folder).startswith("Interrupted. To resume")
    assert lines(folder / "run/evaluations.csv") == ["arch,value"]  # it is no failed training


@pytest.mark.parametrize("size, named", [(3000, "TRP_CACHE_DIR"), (20_000, "/run")])
def test_a_full_disk_is_named_and_costs_nothing(folder, undisturbed, size, named):
    message = last_words(start(folder, FILE_SIZE_LIMIT.format(size)), folder)
    assert "File too large" in message and named in message
    assert ("To resume" in message) == (named == "/run")
    assert (
        finish(folder) == undisturbed and len(lines(folder / "finished.txt")) == undisturbed["n_evaluations"]
    )


def test_a_read_only_cache_is_named_when_cold_and_used_when_warm(folder, first_folder, undisturbed):
    assert "Read-only file system. Set TRP_CACHE_DIR" in last_words(start(folder, READ_ONLY_CACHE), folder)
    shutil.copytree(first_folder / "cache", folder / "cache")
    assert finish(folder, READ_ONLY_CACHE) == undisturbed


def test_a_truncated_cache_is_computed_again(folder, first_folder, undisturbed):
    shutil.copytree(first_folder / "cache", folder / "cache")
    for path in folder.glob("cache/*/*"):
        os.truncate(path, path.stat().st_size // 2)
    assert finish(folder) == undisturbed


def many(count, values):
    return "choices:\n" + "".join(f"  c{i}: {list(range(values))}\n" for i in range(count))


@pytest.mark.parametrize(
    "space, rows, override, message",
    [
        (many(201, 2), 0, "seed=0", "The limit is 200"),
        (many(70, 60), 0, "seed=0", "The limit is 4,096"),
        (many(2, 2) + "#" * 1_000_000, 0, "seed=0", "larger than 1,000,000 bytes"),
        (many(1, 2), 3_000_000, "seed=0", "limit of 1,000,000 rows"),
        (many(1, 2), 0, "metric.sample_size=1000000000", "less than or equal to 100000"),
    ],
    ids=["choices", "values", "bytes", "rows", "sample"],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(folder, space, rows, override, message):
    (folder / "space.yaml").write_text(space)
    (folder / "r.csv").write_text("arch,value\n" + "c0=1,1\n" * rows)
    command = [
        "search_space=space.yaml",
        "evaluator=manual",
        "evaluator.path=r.csv",
        "direction=maximize",
        override,
    ]
    assert message in last_words(launch(folder, command, folder / "cache", MEMORY_CAP), folder)

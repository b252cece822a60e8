import logging
import os
from pathlib import Path

import pytest
import torch

from experiments.engines import servers


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """All test workers share one fresh cache, and each keeps to one thread."""
    root = tmp_path_factory.getbasetemp()
    os.environ["TRP_CACHE_DIR"] = str(
        (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    )
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _leaves_no_trace():
    """A test that changes the process for those after it fails itself, whatever their order."""

    def state():
        loggers = logging.getLogger("trp_lightning"), logging.getLogger()
        levels = [(logger.level, logger.disabled, logger.propagate) for logger in loggers]
        return logging.root.manager.disable, levels, torch.get_default_dtype(), torch.is_grad_enabled()

    before = state()
    yield
    assert state() == before


@pytest.fixture(scope="session")
def data_dir():
    """The folder that holds the mirror, with `reference/` and `samples/` beside it."""
    mirror = Path(os.environ.get("TRP_DATA_MIRROR", "")).resolve()
    if not (mirror / "SHA256SUMS").exists():
        if os.environ.get("CI"):
            pytest.fail("CI must set TRP_DATA_MIRROR to a mirror folder")
        pytest.skip("needs benchmark files: set TRP_DATA_MIRROR to a mirror folder")
    os.environ["TRP_DATA_MIRROR"] = str(mirror)
    return mirror.parent


def require_server(is_installed, package):
    if not is_installed:
        if os.environ.get("CI"):
            pytest.fail(f"CI must install {package}")
        pytest.skip(f"needs Debian's {package}")


@pytest.fixture(scope="session")
def postgresql_admin_url():
    require_server(servers.POSTGRESQL_DIRECTORY, "postgresql")
    with servers.start_postgresql() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_admin_url():
    require_server(servers.MARIADB_SERVER, "mariadb-server-core")
    with servers.start_mariadb() as url:
        yield url


@pytest.fixture
def storage(request, tmp_path):
    """An empty storage of the kind that an indirect parameter names."""
    if request.param == "directory":
        return str(tmp_path / "study")
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/study.db"
    return servers.create_database(request.getfixturevalue(f"{request.param}_admin_url"))

"""Hash-checked downloads, kept in the cache."""

import os
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests
from pooch.hashes import hash_matches
from tqdm import tqdm

from trp_lightning.errors import InputError
from trp_lightning.files import cache_dir, cached_file

TIMEOUT_SECONDS = 5.0  # of silence from the server, however long the whole download takes
RETRIES, PAUSE_SECONDS = 4, 2.0  # in a row that bring nothing new; each waits that much longer

SOURCES = pooch.Pooch(path="", base_url="")
SOURCES.load_registry(Path(__file__).with_name("sources.txt"))


def public_file(name: str) -> Path:
    """One of the files in ``sources.txt``, downloaded on first use."""
    return fetch(SOURCES.get_url(name), SOURCES.registry[name], name)


def fetch(url: str, known_hash: str, name: str) -> Path:
    """The file at ``url``, cached as ``name``. ``known_hash`` is a SHA-256, or reads ``md5:<hex>``.

    ``TRP_DATA_MIRROR``, a folder or a base URL, replaces the URL's host.
    """
    path = cache_dir("downloads") / name
    mirror = os.environ.get("TRP_DATA_MIRROR")
    source = mirror.rstrip("/") + urlsplit(url).path if mirror else url

    def is_whole(file: Path) -> bool:
        return file.exists() and hash_matches(file, known_hash)

    def download(partial: Path) -> None:
        try:
            _copy(source, partial, path.with_name(f".{name}.part"))
            if not is_whole(partial):
                raise OSError("the file is damaged: its hash differs")
        except OSError as error:  # which the errors of requests are too
            origin = f"{url} from TRP_DATA_MIRROR={mirror}" if mirror else url
            raise InputError(
                f"Could not download {origin} ({_cause(error)}). Try again, or save that file as {path}. "
                "`trp search_space=nasbench201` needs no download."
            ) from error

    return cached_file(path, download, is_whole)


def _copy(source: str, target: Path, kept: Path) -> None:
    """What has come over HTTP is ``kept`` until it is whole, so a stall or a new run goes on from there."""
    if urlsplit(source).scheme not in ("http", "https"):
        shutil.copyfile(Path(source).expanduser(), target)
        return
    kept.touch()
    furthest, idle = kept.stat().st_size, 0
    while True:
        try:
            _append_rest(source, kept)
            break
        except OSError as error:
            size = kept.stat().st_size
            furthest, idle = max(size, furthest), 0 if size > furthest else idle + 1
            is_there = furthest or isinstance(error, requests.ReadTimeout)
            if not is_there or idle > RETRIES:
                raise
            time.sleep(idle * PAUSE_SECONDS)
    kept.replace(target)


def _append_rest(url: str, file: Path) -> None:
    size = file.stat().st_size
    headers = {"Range": f"bytes={size}-", "Accept-Encoding": "identity"} if size else {}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:  # it is all there
            return
        response.raise_for_status()
        size *= response.status_code == requests.codes.partial  # a server may send it all again
        total = size + int(response.headers.get("Content-Length", 0))
        with (
            file.open("ab" if size else "wb") as out,
            tqdm(
                desc="Downloading",
                total=total,
                initial=size,
                unit="B",
                unit_scale=True,
                disable=None,
                leave=False,
            ) as bar,
        ):
            for chunk in response.iter_content(1 << 14):
                bar.update(out.write(chunk))


def _cause(error: BaseException) -> str:
    """The innermost error, which says in a few words what the outer ones wrap in connection details."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)

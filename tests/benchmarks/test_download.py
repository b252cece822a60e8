import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trp_lightning import InputError
from trp_lightning.benchmarks import download
from trp_lightning.benchmarks.download import fetch

CONTENT = b"labels\n" * 10_000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/flaky":  # 30,000 bytes at a time
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start : start + 30_000 * (not self.server.is_down or not start)])
            return
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        bodies = {"/corrupt": CONTENT.upper(), "/cut": CONTENT[:100], "/stalled": CONTENT[:100]}
        self.wfile.write(bodies.get(self.path, CONTENT))
        if self.path == "/stalled":
            time.sleep(1)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TRP_DATA_MIRROR", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.is_down = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_racing_callers_download_once_and_quietly(server, capfd):
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: fetch(f"{server.url}/good", SHA256, "file.csv"), range(4)))
    assert [path.read_bytes() for path in paths] == [CONTENT] * 4
    assert server.requests == ["/good"] and capfd.readouterr() == ("", "")


def test_a_file_in_the_cache_is_read_without_writing_there(server):
    path = fetch(f"{server.url}/good", SHA256, "file.csv")
    (lock := path.with_name(".file.csv.lock")).unlink(missing_ok=True)
    lock.mkdir()  # which stops root too
    assert fetch(f"{server.url}/good", SHA256, "file.csv").read_bytes() == CONTENT


def test_a_truncated_file_is_fetched_again(server):
    md5 = f"md5:{hashlib.md5(CONTENT).hexdigest()}"
    fetch(f"{server.url}/good", md5, "file.csv").write_bytes(CONTENT[:10])
    assert fetch(f"{server.url}/good", md5, "file.csv").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("missing", "404"), ("corrupt", "hash"), ("cut", "Incomplete"), ("stalled", "timed out")],
)
def test_a_bad_download_gives_the_ways_out(server, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1 if fault == "stalled" else 5)
    url, by_hand = f"{server.url}/{fault}", tmp_path / "cache" / "downloads" / "file.csv"
    with pytest.raises(InputError) as caught:
        fetch(url, SHA256, "file.csv")
    for part in url, cause, str(by_hand), "trp search_space=nasbench201":
        assert part in str(caught.value)
    assert not list(by_hand.parent.glob("*.csv"))
    by_hand.write_bytes(CONTENT)
    assert fetch(url, SHA256, "file.csv") == by_hand


def test_a_download_goes_on_where_it_broke_off_also_in_a_later_run(server):
    server.is_down = True
    with pytest.raises(InputError, match="Try again"):
        fetch(f"{server.url}/flaky", SHA256, "file.csv")
    server.is_down, server.requests = False, []
    path = fetch(f"{server.url}/flaky", SHA256, "file.csv")
    assert path.read_bytes() == CONTENT and len(server.requests) <= 3 and not list(path.parent.glob("*.part"))


def test_a_mirror_replaces_the_host(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_DATA_MIRROR", f"{server.url}/mirror/")
    fetch(f"{server.url}/owner/file", SHA256, "first")
    monkeypatch.setenv("TRP_DATA_MIRROR", str(tmp_path))
    with pytest.raises(InputError, match=r"TRP_DATA_MIRROR=.*No such file"):
        fetch(f"{server.url}/file", SHA256, "second")
    (tmp_path / "file").write_bytes(CONTENT)
    assert fetch(f"{server.url}/file", SHA256, "second").read_bytes() == CONTENT
    assert server.requests == ["/mirror/owner/file"]


def test_the_pins_are_the_mirrors(data_dir):
    sums = {
        tuple(line.split()[::-1]) for line in (data_dir / "mirror" / "SHA256SUMS").read_text().splitlines()
    }
    assert {
        (url.split("/", 3)[3], download.SOURCES.registry[name]) for name, url in download.SOURCES.urls.items()
    } <= sums
    assert len(download.SOURCES.urls) == 16

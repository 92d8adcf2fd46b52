import errno
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import tqdm

from jaxtilt.data import load
from jaxtilt.data.public.sources import SOURCES


@pytest.fixture
def serve(tmp_path, publish, monkeypatch):
    """Publish a small set on a loopback server. `fault` rewrites what the server sends."""
    state = SimpleNamespace(files={}, requests=[], fault=lambda content: content)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path[1:])
            content = state.files.get(self.path[1:], b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(state.fault(content))

    def start(name):
        state.splits = publish(tmp_path / "site", name)
        state.files = {
            file: (tmp_path / "site" / name / file).read_bytes() for file in SOURCES[name].files
        }
        hashes = {file: hashlib.sha256(data).hexdigest() for file, data in state.files.items()}
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(SOURCES, name, SOURCES[name]._replace(url=url, files=hashes))
        return state

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield start
        server.shutdown()


def visible(folder):
    return sorted(file.name for file in folder.iterdir() if file.name != ".lock")


@pytest.mark.parametrize("name", SOURCES)
def test_parallel_runs_fetch_each_file_once(name, serve, tmp_path, same):
    site = serve(name)
    with ThreadPoolExecutor(3) as pool:
        for data in pool.map(lambda _: load(name, dir=tmp_path), range(3)):
            same(data.train, *site.splits[0])
    expected = sorted(site.files.keys() - {"extra_32x32.mat"})
    assert sorted(site.requests) == visible(tmp_path / name) == expected


def test_only_missing_files_are_fetched(serve, tmp_path):
    site = serve("svhn")
    load("svhn", dir=tmp_path)
    site.requests.clear()
    assert len(load("svhn", dir=tmp_path, extra=True).train.labels) == 37
    assert site.requests == ["extra_32x32.mat"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda content: content[:1000], "IncompleteRead"), (lambda content: content[::-1], "SHA256")],
)
def test_a_bad_download_leaves_nothing_and_can_be_retried(fault, cause, serve, tmp_path, same):
    site = serve("cifar10")
    working, site.fault = site.fault, fault
    with pytest.raises(FileNotFoundError, match=cause):
        load("cifar10", dir=tmp_path)
    assert visible(tmp_path / "cifar10") == []
    site.fault = working
    same(load("cifar10", dir=tmp_path).test, *site.splits[1])


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        (KeyboardInterrupt("Ctrl-C"), KeyboardInterrupt, "Ctrl-C"),
        (OSError(errno.ENOSPC, "No space left on device"), FileNotFoundError, "No space left"),
    ],
)
def test_a_local_fault_leaves_nothing(fault, error, cause, serve, tmp_path, monkeypatch):
    def fail(bar, size):
        raise fault

    serve("cifar10")
    monkeypatch.setattr(tqdm.tqdm, "update", fail)
    with pytest.raises(error, match=cause):
        load("cifar10", dir=tmp_path)
    assert visible(tmp_path / "cifar10") == []


def test_finished_files_survive_a_later_failure(serve, tmp_path):
    del serve("svhn").files["test_32x32.mat"]
    with pytest.raises(FileNotFoundError, match="404") as caught:
        load("svhn", dir=tmp_path)
    assert "train_32x32.mat" not in str(caught.value)
    assert visible(tmp_path / "svhn") == ["train_32x32.mat"]


def test_what_a_killed_download_left_is_not_used_and_goes(serve, tmp_path, same):
    site = serve("cifar10")
    (staging := tmp_path / "cifar10" / ".downloading").mkdir(parents=True)
    for name in ("tmp1234", "cifar-10-binary.tar.gz"):
        (staging / name).write_bytes(b"half")
    same(load("cifar10", dir=tmp_path).test, *site.splits[1])
    assert visible(tmp_path / "cifar10") == ["cifar-10-binary.tar.gz"]


def test_without_a_network_the_error_says_which_files_go_where(offline, tmp_path):
    with pytest.raises(FileNotFoundError, match="refused") as caught:
        load("mnist", dir=tmp_path)
    first, *urls = str(caught.value).splitlines()
    assert str(tmp_path / "mnist") in first
    assert {url.strip() for url in urls} == {f"{offline}/{file}" for file in SOURCES["mnist"].files}


def test_checksums_are_those_that_tfds_lists():
    package = Path(pytest.importorskip("tensorflow_datasets").__file__).parent
    lists = [*package.rglob("checksums.tsv"), *package.glob("url_checksums/*.txt")]
    rows = {
        tuple(row.split()[2:4]) for file in lists for row in file.read_text("utf-8").splitlines()
    }
    for source in SOURCES.values():
        assert {(sha256, file) for file, sha256 in source.files.items()} <= rows

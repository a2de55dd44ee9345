"""`download`, against a server on the loopback interface."""

import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from catalogue import clicks, item_vectors

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.io import publications
from recbole_mm.io.files import write_yaml
from recbole_mm.io.shipped import shipped_datasets
from recbole_mm.preparation import downloads

FILES = ["toys.inter", "text_feat.npy"]


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def copyfile(self, source, output):
        output.write(source.read(100 if Path("cut short").exists() else -1))


@pytest.fixture
def server(monkeypatch):
    """Publishes `toys` in MMRec's layout and the pair `a_b` in DisenCDR's, in place of the shipped datasets."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: resolve(host, *rest) if host == "127.0.0.1" else pytest.fail(host)
    )
    monkeypatch.setenv("no_proxy", "*")
    for name in ("toys", "a_b", "b_a"):
        Path("www", name).mkdir(parents=True)
    rows = clicks().apply(lambda column: column.factorize()[0]).iloc[:, :2].set_axis(["userID", "itemID"], axis=1)
    rows.assign(x_label=np.resize([0] * 8 + [1, 2], 800)).to_csv("www/toys/toys.inter", sep="\t", index=False)
    np.save("www/toys/text_feat.npy", item_vectors())

    httpd = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path.cwd() / "www"))
    origin = f"http://127.0.0.1:{httpd.server_port}"
    about = {"origin": origin, "files": FILES, "users": 80, "items": 120, "interactions": 800}
    write_yaml(Path("toys.yaml"), {"about": about})
    for name, pair in (("a_b", "b_a"), ("b_a", "a_b")):
        Path("www", name, "train.txt").write_text("0\t0\t1\n1\t1\t1\n")
        Path("www", name, "test.txt").write_text("0\t1\t1\n")
        counts = {"files": ["train.txt", "test.txt"], "users": 2, "items": 2, "interactions": 3, "pair": pair}
        write_yaml(Path(f"{name}.yaml"), {"about": about | counts})
    monkeypatch.setattr(publications, "DATASET_CONFIGS", Path.cwd())
    monkeypatch.setattr(publications, "shipped_datasets", lambda: ["toys", "a_b", "b_a"])
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield origin
    httpd.shutdown()
    httpd.server_close()


def test_downloads_once(server):
    assert main(["download", "--dataset=toys"]) == 0
    assert all(Path("dataset/toys", file).read_bytes() == Path("www/toys", file).read_bytes() for file in FILES)
    Path("www/toys/toys.inter").unlink()
    assert recbole_mm.download("toys") == [Path("dataset/toys")]


def test_a_pair_comes_whole_or_not_at_all(server):
    Path("www").joinpath("b_a/test.txt").rename("test.txt")
    with pytest.raises(UserError, match="404"):
        recbole_mm.download("a_b")
    assert not list(Path("dataset").iterdir())
    Path("test.txt").rename("www/b_a/test.txt")
    recbole_mm.download("a_b")
    assert sorted(path.name for path in Path("dataset").iterdir()) == ["a_b", "b_a"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("cut short").touch(), "cannot be fetched"),
        (lambda: Path("www/toys/toys.inter").write_text("userID\titemID\tx_label\n0\t0\t0\n"), "80 are published"),
        (lambda: Path("www/toys/text_feat.npy").write_text("<html>Quota exceeded</html>"), "not a whole .npy"),
        (lambda: np.save("www/toys/text_feat.npy", item_vectors()[1:]), "119 rows for 120 items"),
    ],
)
def test_a_bad_download_leaves_nothing(server, damage, message):
    damage()
    with pytest.raises(UserError, match=message):
        recbole_mm.download("toys")
    assert not list(Path("dataset").iterdir())


def test_an_oversized_file_is_refused(server, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="larger than the limit"):
        recbole_mm.download("toys")


def test_a_users_folder_is_left_alone(server):
    Path("dataset/toys").mkdir(parents=True)
    Path("dataset/toys/toys.inter").write_text("mine")
    with pytest.raises(UserError, match="left alone"):
        recbole_mm.download("toys")
    assert Path("dataset/toys/toys.inter").read_text() == "mine"


def test_takes_its_own_files_from_a_drive_listing(server, monkeypatch):
    paths = [f"{folder}/{file}" for folder in ("Toys", "other") for file in FILES]
    entries = [SimpleNamespace(path=path, id=path.lower()) for path in paths]
    monkeypatch.setattr(downloads.gdown, "download_folder", lambda *_, **__: entries)
    monkeypatch.setattr(downloads, "DRIVE_FOLDERS", f"{server}/folders/")
    monkeypatch.setattr(downloads, "DRIVE_FILES", f"{server}/")
    folder = recbole_mm.download("toys", mirror=f"{server}/folders/1")[0]
    assert sorted(path.name for path in folder.iterdir()) == sorted(FILES)


@pytest.mark.parametrize(("terminal", "answer", "code"), [(True, "y\n", 0), (True, "\n", 1), (False, "y\n", 1)])
def test_a_run_offers_the_download_in_a_terminal_only(server, monkeypatch, capsys, terminal, answer, code):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: terminal, readline=lambda: answer))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert main(["--model=BPR", "--dataset=toys", "--epochs=1", "--output_dir=run"]) == code
    assert Path("run/result.json").exists() == Path("dataset/toys").exists() == (code == 0)
    assert ("recbole-mm download --dataset=toys" in capsys.readouterr().err) == (code == 1)


def test_shipped_publications_are_complete():
    known = {name: found for name in shipped_datasets() if (found := publications.publication(name))}
    assert {"baby", "sports", "sport_phone"} <= set(known)
    assert all(known[found.pair].users == found.users for found in known.values() if found.pair)
    with pytest.raises(UserError, match="Did you mean 'sports'"):
        recbole_mm.download("sportz")

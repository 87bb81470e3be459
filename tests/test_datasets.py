import functools
import hashlib
import http.server
import importlib.util
import threading

import numpy as np
import pytest
from helpers import picture, to_8_bits

from data_pipelines.datasets import open_dataset, sources
from data_pipelines.errors import InputError
from data_pipelines.files import write_pixels

IMAGES = {name: to_8_bits(picture(20, 24, gray=True, left=9 * i)) for i, name in enumerate("cab")}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback stand-in for the host of Set12. Gives its folder, and the paths asked of it."""
    folder, asked, lines = tmp_path / "host" / sources._ADDRESSES["set12"], [], []
    for name, pixels in IMAGES.items():
        write_pixels(file := folder / f"{name}.png", pixels)
        lines.append(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}")
    (tmp_path / "set12.sha256").write_text("\n".join(lines))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "host")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{host.server_port}")
        monkeypatch.setattr(sources, "CHECKSUMS", tmp_path)
        monkeypatch.setenv("CFM_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CFM_DATA_DIR", raising=False)
        yield folder, asked
        host.shutdown()


def test_a_set_is_downloaded_once_and_comes_in_order(server, capsys):
    for _ in range(2):
        examples = open_dataset("set12")
        assert [example.name for example in examples] == ["a", "b", "c"]
        np.testing.assert_array_equal(examples[0].clean()[..., 0], IMAGES["a"])
    assert (len(server[1]), capsys.readouterr().out) == (3, "")


def test_a_local_folder_needs_no_download(server, tmp_path):
    server[0].rename(tmp_path / "set12")
    assert (len(open_dataset("set12", tmp_path)), server[1]) == (3, [])


def test_a_named_set_opens_without_array_record_as_on_windows(server, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x, *a: None if x == "array_record" else find(x, *a)
    )
    np.testing.assert_array_equal(open_dataset("set12")[0].clean()[..., 0], IMAGES["a"])
    with pytest.raises(InputError, match="need array-record"):
        open_dataset("mnist")


def test_a_changed_file_is_refused(server):
    (server[0] / "a.png").write_bytes(b"other")
    with pytest.raises(InputError, match="wrong checksum"):
        open_dataset("set12")


def test_a_failed_download_says_what_to_put_where(server, tmp_path):
    (server[0] / "c.png").unlink()
    with pytest.raises(InputError, match=f"3 files c.png to b.png from .* in {tmp_path}/set12"):
        open_dataset("set12", tmp_path)


@pytest.mark.parametrize(
    ("noisy", "clean"), [("noisy/a.png", "clean/a.png"), ("a_real.png", "a_mean.png")]
)
def test_a_folder_of_pairs(tmp_path, noisy, clean):
    write_pixels(tmp_path / noisy, IMAGES["a"])
    write_pixels(tmp_path / clean, IMAGES["b"])
    (example,) = open_dataset(str(tmp_path))
    np.testing.assert_array_equal(
        np.dstack([example.noisy(), example.clean()]), np.dstack([IMAGES["a"], IMAGES["b"]])
    )
    write_pixels(tmp_path / "odd.png", IMAGES["c"])
    with pytest.raises(InputError, match="unpaired"):
        open_dataset(str(tmp_path))


def test_no_bsd68_image_is_trained_or_validated_on(data_dir):
    def thumbnails(spec):
        images = (example.clean() for example in open_dataset(spec))
        return np.array(
            [(x if len(x) == 321 else x.swapaxes(0, 1))[::40, ::40].ravel() for x in images], float
        )

    tested = thumbnails("cbsd68")
    for spec, count in (("bsds500", 400), ("bsds500/val", 32)):
        used = thumbnails(spec)
        assert len(used) == count
        assert abs(used[:, None] - tested).mean(-1).min() > 8

import pytest
from helpers import refused, sha256

from narrowgauge.common.download import download, verify


def test_mirrors_are_tried_until_the_checksum_matches(server, tmp_path):
    server.files = {"/forbidden": 403, "/page": b"<html>", "/file": b"weights"}
    urls = [server.url + path for path in server.files]
    path = download(urls, sha256(b"weights"), "model.checksum")
    assert path.read_bytes() == b"weights"
    assert list((tmp_path / "downloads").iterdir()) == [path]
    assert download(urls, sha256(b"weights"), "model.checksum") == path
    assert server.requests == list(server.files)


def test_a_damaged_copy_in_the_cache_is_replaced(server):
    server.files = {"/file": b"weights"}
    arguments = ([f"{server.url}/file"], sha256(b"weights"), "model.checksum")
    download(*arguments).write_bytes(b"weigh")
    assert download(*arguments).read_bytes() == b"weights"


def test_every_failure_is_named_and_no_bad_file_is_kept(server, tmp_path):
    server.files = {"/forbidden": 403, "/page": b"<html>"}
    with refused("/forbidden: 403", "/page: SHA256", "model.checksum"):
        download([server.url + path for path in server.files], sha256(b"x"), "model.checksum")
    assert not list((tmp_path / "downloads").iterdir())


@pytest.mark.parametrize("checksum", [None, "", "sha256:abc", "md5:../../x"])
def test_nothing_is_fetched_without_a_checksum(server, checksum):
    with refused("model.checksum", "needs a checksum"):
        download([f"{server.url}/file"], checksum, "model.checksum")
    assert not server.requests


def test_a_local_file_is_held_to_its_checksum(tmp_path):
    (tmp_path / "x").write_bytes(b"abc")
    verify(tmp_path / "x", "MD5:900150983CD24FB0D6963F7D28E17F72", "key")
    with refused(sha256(b"abc")):
        verify(tmp_path / "x", sha256(b"abd"), "key")

"""Nothing of the user's is replaced or deleted."""

from contextlib import suppress

import onnx
import pytest
from helpers import RESIDUAL, onnx_proto, refused, residual_weights

from narrowgauge.common.files import filling_folder, typed_path
from narrowgauge.common.seal import is_sealed, sealed


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("exists", [True, False])
def test_a_folder_is_filled_through_a_link_and_keeps_what_came_meanwhile(tmp_path, exists):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to(real)
    if exists:
        real.mkdir()
    for _ in range(2):
        with filling_folder(link) as folder:
            (folder / "graph").write_text("ours")
            (link / "notes").write_text("mine")
    assert link.is_symlink()
    assert texts(real) == {"graph": "ours", "notes": "mine"}


def test_only_force_replaces_a_file(tmp_path):
    def fill(**options):
        with filling_folder(tmp_path, **options) as folder:
            for name in "ab":
                (folder / name).write_text("ours")

    (tmp_path / "b").write_text("mine")
    with refused("another b"):
        fill()
    assert texts(tmp_path) == {"b": "mine"}
    fill(force=True)
    assert texts(tmp_path) == {"a": "ours", "b": "ours"}


def test_an_interruption_leaves_no_folder(tmp_path):
    with suppress(KeyboardInterrupt), filling_folder(tmp_path / "a/b") as folder:
        (folder / "graph").write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_a_seal_keeps_the_model_valid_and_shows_any_change(tmp_path):
    proto, path = onnx_proto(RESIDUAL, **residual_weights()), tmp_path / "m.onnx"
    onnx.helper.set_model_props(proto, {"names": "cat"})
    path.write_bytes(sealed(proto.SerializeToString()))
    assert is_sealed(path)
    loaded = onnx.load(path)
    onnx.checker.check_model(loaded)
    assert (loaded.graph, loaded.metadata_props[0].value) == (proto.graph, "cat")
    loaded.graph.node[0].name = "mine"
    for content in (loaded.SerializeToString(), proto.SerializeToString(), b"x"):
        path.write_bytes(content)
        assert not is_sealed(path)


def test_a_tilde_is_a_home_only_if_there_is_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert typed_path("~/q.onnx") == tmp_path / "q.onnx"
    assert typed_path("~old copy.onnx").name == "~old copy.onnx"

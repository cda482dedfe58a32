"""`optimize` on a folder for onnxruntime-genai. tests/integrations opens the result with genai itself."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import octavo
from octavo.cli import main
from octavo.files import saving
from support import decoders
from support.checks import as_written, decibels, plain_session
from support.graphs import Graph

LIBRARY = Path(octavo.library_path())


@pytest.fixture
def g():
    return Graph()


@pytest.fixture
def source(g, tmp_path):
    folder = decoders.genai_folder(tmp_path / "source", decoders.decoder(g, tied=False))
    (tmp_path / "blob").write_text("tokens")
    (folder / "tokenizer.json").symlink_to(tmp_path / "blob")  # As in a hub's cache.
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_decoder(folder, **changes):
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"]["decoder"] |= changes
    (folder / "genai_config.json").write_text(json.dumps(config))


def cache_types(folder):
    return {x.type for x in plain_session(str(folder / "model.onnx")).get_inputs() if x.name.startswith("past")}


def test_the_result_is_whole_and_has_a_narrow_cache(g, source, tmp_path):
    before, out = contents(source), tmp_path / "out"
    assert main(["optimize", str(source), str(out)]) == 0
    after = contents(out)
    assert contents(source) == before
    assert after.keys() == {*before, LIBRARY.name}
    assert (after["tokenizer.json"], after[LIBRARY.name]) == (b"tokens", LIBRARY.read_bytes())
    assert not (out / "tokenizer.json").is_symlink()
    config = json.loads(after["genai_config.json"])
    assert config["model"]["decoder"]["session_options"].pop("custom_ops_library") == LIBRARY.name
    assert config == json.loads(before["genai_config.json"])
    feed = {name: x.astype(np.float16) if name.startswith("past") else x for name, x in g.feed.items()}
    logits, *cache = plain_session(str(out / "model.onnx")).run(None, feed)
    assert {x.dtype for x in cache} == {np.dtype(np.float16)}
    assert decibels(as_written(str(source / "model.onnx"), g.feed)[0], logits) > 30  # Activations have 8 bits.


def test_strict_keeps_the_cache(source, tmp_path):
    octavo.optimize(source, tmp_path / "out", strict=True)
    assert cache_types(tmp_path / "out") == {"tensor(float)"}


def test_one_layer_that_stays_keeps_the_whole_cache(g, tmp_path):
    model = decoders.decoder(g, tied=False)
    next(n for n in model.graph.node if n.name == "attention1").attribute.append(
        onnx.helper.make_attribute("scale", -1.0)
    )
    octavo.optimize(decoders.genai_folder(tmp_path / "source", model), tmp_path / "out")
    assert cache_types(tmp_path / "out") == {"tensor(float)"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_from_another_editor(source, tmp_path, encoding):
    config = json.loads((source / "genai_config.json").read_text())
    (source / "genai_config.json").write_text(json.dumps(config, indent=2), encoding, newline="\r\n")
    octavo.optimize(source, tmp_path / "out")
    assert json.loads((tmp_path / "out/genai_config.json").read_text("utf-8"))["search"] == config["search"]


def test_writing_again_keeps_what_the_user_added(source, tmp_path):
    out = tmp_path / "out"
    octavo.optimize(source, out, strict=True)
    (out / "notes").mkdir()
    (out / "notes/.mine").write_text("mine")
    octavo.optimize(source, out)
    assert contents(out).keys() == {*contents(source), LIBRARY.name, "notes/.mine"}
    assert cache_types(out) == {"tensor(float16)"}
    with pytest.raises(ValueError, match="Octavo did not write it"):  # The arguments are swapped.
        octavo.optimize(out, source)


def test_a_failure_leaves_the_destination_as_it_was(source, tmp_path, monkeypatch):
    octavo.optimize(source, tmp_path / "out")
    before = contents(tmp_path)

    def fill_the_disk(*arguments, **keywords):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saving, "save", fill_the_disk)
    for name in "out", "new":
        with pytest.raises(OSError, match="No space"):
            octavo.optimize(source, tmp_path / name)
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_private_source_stays_private(source, tmp_path):
    source.chmod(0o700)
    octavo.optimize(source, tmp_path / "out")
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("destination", ["source", "source/inner", ".", "blob", "other"])
def test_destinations_that_are_refused(source, tmp_path, destination):
    (tmp_path / "other/papers").mkdir(parents=True)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="give another"):
        octavo.optimize(source, tmp_path / destination, force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filename": "../model.onnx"}, "outside its folder"),
        ({"filename": None}, "does not name one decoder"),
        ({"filename": "absent.onnx"}, "absent.onnx"),
        ({"session_options": {"provider_options": [{"cuda": {}}]}}, "asks for the provider 'cuda'"),
        ({"session_options": {"custom_ops_library": "mine.so"}}, "genai loads only one"),
    ],
)
def test_configurations_that_are_refused(source, tmp_path, capsys, changes, message):
    edit_decoder(source, **changes)
    assert main(["optimize", str(source), str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_patch_says_that_it_cannot_reach_genai(tmp_path, monkeypatch, caplog):
    (tmp_path / "onnxruntime_genai.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime_genai", None)  # So that the real one, if any, comes back.
    del sys.modules["onnxruntime_genai"]
    finders = list(sys.meta_path)
    with octavo.patch():
        assert not caplog.messages
        importlib.import_module("onnxruntime_genai")
    with octavo.patch():
        assert ["cannot reach onnxruntime-genai" in line for line in caplog.messages] == [True, True]
    assert sys.meta_path == finders

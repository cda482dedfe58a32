"""The cache serves only what a new rewriting would give, and a session opens whatever state it is in."""

import errno
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

import octavo
from octavo import _native
from octavo.cli import main
from octavo.files import fingerprints, model_files, serializing
from octavo.runtime import cache
from octavo.runtime.settings import Settings
from support.small_models import FEED, answer, matrices, mlp

pytestmark = pytest.mark.usefixtures("on_disk")
NEW, HIT = "now cached", "from the cache"


def write(path, factor=1, external=False):
    proto = onnx.load(mlp(path, weights={name: factor * x for name, x in matrices(3).items()}))
    if external:
        path.with_name("w.bin").unlink(missing_ok=True)
        onnx.save(proto, path, save_as_external_data=True, location="w.bin")
    return path


def assert_answers_as(result, path):
    np.testing.assert_allclose(result, answer(path), atol=1e-5)  # The order of float sums.


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "m.onnx")


@pytest.fixture
def later(monkeypatch):
    """Every file counts as old enough for its times to be trusted."""
    now = fingerprints.time.time_ns
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: now() + 10**10)


@pytest.fixture
def hashed(monkeypatch):
    names, digest = [], fingerprints._digest
    monkeypatch.setattr(fingerprints, "_digest", lambda path: names.append(path.name) or digest(path))
    return names


def sources(folder):
    return sorted(Path(item.source).name for item in cache.usage(folder))


@pytest.mark.parametrize("keywords", [{}, {"strict": True}, {"quantize": True}])
def test_a_second_opening_is_served_with_the_same_bits(model, opened, keywords):
    (first, how), (second, again) = opened(model, **keywords), opened(model, **keywords)
    assert (how, again) == (NEW, HIT)
    assert_array_equal(first, second)
    assert_array_equal(first, opened(model.read_bytes(), **keywords)[0])


def test_patch_shares_it_and_logs_the_details(model, caplog):
    octavo.InferenceSession(model, quantize=True)
    with octavo.patch(quantize=True), caplog.at_level(logging.INFO):
        ort.InferenceSession(model)
    assert re.fullmatch(rf".*: quantized and rewritten.* \({_native.isa()}, [\d.]+ s, {HIT}\)", caplog.messages[-1])


def test_a_paddle_model_is_not_translated_again(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[1] / "paddle/fixtures/static", tmp_path / "paddle")
    outcome = octavo.InferenceSession(folder / "model.pdmodel").outcome
    with monkeypatch.context() as patch:
        patch.delattr(model_files, "read_paddle")
        assert octavo.InferenceSession(folder / "model.pdmodel").outcome == outcome
    (folder / "model.pdiparams").write_bytes(b"cut")
    with pytest.raises(octavo.ModelError, match="pdiparams"):
        octavo.InferenceSession(folder / "model.pdmodel")


@pytest.mark.parametrize("old_enough", [False, True])
@pytest.mark.parametrize("external", [False, True])
def test_a_change_in_place_that_keeps_size_and_time(tmp_path, opened, request, external, old_enough):
    if old_enough:
        request.getfixturevalue("later")
    (other := tmp_path / "other").mkdir()
    model, changed = write(tmp_path / "m.onnx", 1, external), "w.bin" if external else "m.onnx"
    write(other / "m.onnx", -1, external)
    opened(model)
    before = (tmp_path / changed).stat()
    with (tmp_path / changed).open("r+b") as file:
        file.write((other / changed).read_bytes())
    os.utime(tmp_path / changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_answers_as(opened(model)[0], other / "m.onnx")
    assert opened(model)[1] == HIT


@pytest.mark.parametrize("ctime", ["recent", "fixed"])
def test_a_change_that_keeps_even_the_ctime(model, opened, monkeypatch, ctime):
    frozen, status = fingerprints.time.time_ns() + 10**11 if ctime == "recent" else 10**9, fingerprints._status
    monkeypatch.setattr(fingerprints, "_status", lambda path: ("same", frozen) if path == model else status(path))
    opened(model)
    assert_answers_as(opened(write(model, -1))[0], model)


def test_a_change_during_the_rewriting(model, opened, monkeypatch, later):
    original, load = model.read_bytes(), model_files.load
    with monkeypatch.context() as patch:
        patch.setattr("octavo.files.model_files.load", lambda *given: write(model, -1) and load(*given))
        opened(model)
    model.write_bytes(original)
    assert_answers_as(opened(model)[0], model)


def test_a_link_that_is_turned_to_an_older_file(tmp_path, opened, later):
    old, new = write(tmp_path / "old.onnx"), write(tmp_path / "new.onnx", -1)
    for target in new, old:
        (link := tmp_path / "m.onnx").unlink(missing_ok=True)
        link.symlink_to(target)
        assert_answers_as(opened(link)[0], target)


def test_files_are_hashed_only_when_their_status_changes(model, opened, later, hashed):
    opened(model)
    hashed.clear()
    assert (opened(model)[1], hashed) == (HIT, [])
    model.chmod(0o600)
    assert [opened(model)[1] for _ in range(2)] == [HIT, HIT]
    assert hashed == ["m.onnx"]


@pytest.mark.skipif(not cache.present_boot(), reason="here an entry is flushed to disk instead")
def test_an_entry_is_hashed_once_after_a_restart(model, opened, later, hashed, monkeypatch):
    opened(model)
    hashed.clear()
    for boot in "second", "third":
        monkeypatch.setattr(cache, "present_boot", boot.__str__)
        assert opened(model)[1] == HIT
    assert sorted(Path(name).suffix for name in hashed) == [".data", ".onnx"]


def test_a_copied_cache_serves(model, opened, cache_folder, tmp_path, monkeypatch):
    opened(model)
    monkeypatch.setenv("OCTAVO_CACHE", str(shutil.copytree(cache_folder, tmp_path / "layer")))
    shutil.rmtree(cache_folder)
    assert opened(model)[1] == HIT


def test_every_setting_and_release_has_its_own_entry(model, cache_folder, monkeypatch):
    def place(settings):
        return cache.Entry(cache_folder, str(model), settings).path

    places = [place(Settings()), *(place(replace(Settings(), **{item.name: "other"})) for item in fields(Settings))]
    for owner, name in (cache, "VERSION"), (ort, "__version__"):
        monkeypatch.setattr(owner, name, "99")
        places.append(place(Settings()))
    assert len(set(places)) == len(places)


def test_so_has_each_state_of_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "rewrite").mkdir()
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "runtime/cache.py"))
    seen = set()
    for text in "a = 1", "a = 2":
        (tmp_path / "rewrite/rule.py").write_text(text)
        seen.add(cache._code.__wrapped__())
    assert len(seen) == 2


def flip(path, where):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[int(where * len(data))] ^= 0x01
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("pattern", ["*.onnx", "*.data", "record"])
@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2), lambda path: flip(path, 0.7)],
    ids=["missing", "cut", "one bit"],
)
def test_a_damaged_entry_is_made_again(model, opened, cache_folder, pattern, damage):
    truth, _ = opened(model)
    damage(next(cache_folder.glob(f"*/{pattern}")))
    result, how = opened(model)
    assert_array_equal(result, truth)
    assert (how, opened(model)[1]) == (NEW, HIT)


def test_an_entry_that_goes_as_it_is_opened(model, opened, monkeypatch):
    (truth, _), read = opened(model), cache.Entry.read
    monkeypatch.setattr(cache.Entry, "read", lambda entry: (read(entry), cache.remove(entry.path))[0])
    assert_array_equal(opened(model)[0], truth)


def test_an_entry_that_others_could_write_is_not_trusted(model, opened, cache_folder):
    opened(model)
    next(cache_folder.iterdir()).chmod(0o777)
    assert opened(model)[1] == NEW


def test_it_is_private(model, opened, cache_folder):
    previous = os.umask(0)
    try:
        opened(model)
    finally:
        os.umask(previous)
    assert [path.stat().st_mode & 0o077 for path in (cache_folder, *cache_folder.rglob("*"))] == [0] * 5


def test_it_lies_in_the_users_cache_folder_unless_it_is_off(model, opened, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("OCTAVO_CACHE", "off")
    assert (opened(model)[1], home.exists()) == ("not cached", False)
    monkeypatch.delenv("OCTAVO_CACHE")
    opened(model)
    assert len(list(home.glob("**/octavo/*/record"))) == 1


def test_with_nowhere_to_write(model, opened, tmp_path, monkeypatch):
    truth, _ = opened(model)
    monkeypatch.setenv("OCTAVO_CACHE", str(model / "below a file"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    result, how = opened(model)
    assert_array_equal(result, truth)
    assert how.startswith("not cached: ")


def test_a_user_without_a_home(model, opened, monkeypatch):
    for name in "OCTAVO_CACHE", "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(model.parent)
    assert opened(model)[1] == "not cached"


def test_a_full_disk(model, opened, cache_folder, monkeypatch):
    def fill(model, path, data_name):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(serializing, "write", fill)
    assert opened(model)[1] == "not cached: No space left on device"
    assert not list(cache_folder.iterdir())


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")
def test_nothing_is_kept_from_memory(model, opened, cache_folder):
    with os.fdopen(os.memfd_create("model"), "wb", 0) as file:
        file.write(model.read_bytes())
        assert opened(f"/proc/self/fd/{file.fileno()}")[1] == "not cached"
    if " /dev/shm tmpfs " in Path("/proc/mounts").read_text():
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            (link := model.with_name("link.onnx")).symlink_to(shutil.copy(model, folder))
            assert [opened(path)[1] for path in (link, link.resolve())] == ["not cached"] * 2
    assert not list(cache_folder.glob("*"))


def test_an_entry_goes_with_its_source(model, opened, cache_folder, tmp_path):
    other = write(tmp_path / "other.onnx")
    opened(model), opened(other), other.unlink(), opened(model)
    assert sources(cache_folder) == ["m.onnx"]
    model.unlink()
    with pytest.raises(FileNotFoundError):
        opened(model)
    assert sources(cache_folder) == []


def test_or_with_its_sources_weights(tmp_path, opened, cache_folder):
    opened(model := write(tmp_path / "m.onnx", external=True))
    (tmp_path / "w.bin").unlink()
    with pytest.raises(octavo.ModelError, match="missing"):
        opened(model)
    assert sources(cache_folder) == []


@pytest.mark.parametrize("bound", ["bytes", "entries"])
def test_the_least_recently_used_goes_and_its_session_runs_on(tmp_path, opened, cache_folder, monkeypatch, bound):
    a, b, c = (write(tmp_path / f"{name}.onnx", factor) for name, factor in (("a", 1), ("b", 2), ("c", 3)))
    opened(a)
    session = octavo.InferenceSession(b)
    for item in cache.usage(cache_folder):
        os.utime(item.entry, (item.last_used - 10,) * 2)
    if bound == "bytes":
        monkeypatch.setattr(cache, "most_bytes", lambda: item.size * 5 // 2)
    else:
        monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    opened(a), opened(c)
    assert sources(cache_folder) == ["a.onnx", "c.onnx"]
    assert_answers_as(session.run(None, FEED)[0], b)
    session.set_providers(["CPUExecutionProvider"])
    assert_answers_as(session.run(None, FEED)[0], b)


def test_a_model_beyond_the_bound_opens(model, opened, cache_folder, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE_MB", "0")
    assert_answers_as(opened(model)[0], model)
    assert sources(cache_folder) == []
    monkeypatch.setenv("OCTAVO_CACHE_MB", "1GB")
    with pytest.raises(ValueError, match="OCTAVO_CACHE_MB"):
        opened(model)


def test_the_command_lists_and_clears_only_entries(model, opened, cache_folder, capsys):
    opened(model)
    (own := cache_folder / "notes").mkdir()
    assert main(["cache", "--json"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["entries"]
    assert (entry["model"], entry["bytes"]) == (str(model), sum(x.stat().st_size for x in cache_folder.glob("*/*")))
    assert main(["cache"]) == 0
    assert str(model) in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert list(cache_folder.iterdir()) == [own]


WORKERS = """
import logging, os, signal, sys
import numpy as np, octavo
from octavo.runtime import cache, rewriting

def fork(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    return child

def die_while_writing():
    rewriting._sealed = lambda path: os.kill(os.getpid(), signal.SIGKILL)
    octavo.InferenceSession(sys.argv[1])

def serve():
    session = octavo.InferenceSession(sys.argv[1])
    total = session.run(None, {"x": np.ones((1, 64), np.float32)})[0].sum()
    mapped = {line.split(maxsplit=4)[4].strip() for line in open("/proc/self/maps") if ".data" in line}
    os.write(1, f"{total} {mapped}\\n".encode())

os.waitpid(fork(die_while_writing), 0)
assert os.listdir(os.environ["OCTAVO_CACHE"])
if sys.argv[2] == "impatient":
    cache._PATIENCE_SECONDS = 0
assert not any([os.waitpid(child, 0)[1] for child in [fork(serve) for _ in range(8)]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("manner", ["patient", "impatient"])
def test_after_a_kill_eight_workers_share_one_file(model, cache_folder, manner):
    done = subprocess.run([sys.executable, "-c", WORKERS, model, manner], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    (entry,) = cache_folder.iterdir()
    assert lines == [lines[0]] * 8
    assert str(next(entry.glob("*.data"))) in lines[0]

"""Writing a result loses nothing of the user's, and shows it to nobody new."""

import itertools
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import octavo
from octavo.cli import main
from octavo.files import destinations, serializing
from octavo.files.outline import read_outline
from support.checks import plain_session
from support.small_models import FEED, dynamic, matrices, mlp

COMMANDS = {
    "optimize": "optimize {} {}",
    "external": "optimize {} {} --external-data",
    "web": "optimize {} {} --target web",
    "quantize": "quantize {} {}",
    "portable": "quantize {} {} --portable",
    "page": "explain {} --no-run --html {}",
}
every_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous = os.umask(0o022)
    mlp(Path("a.onnx"))
    mlp(Path("b.onnx"), weights={name: -x for name, x in matrices(3).items()})
    yield
    os.umask(previous)


def run(command, destination, *flags, source="a.onnx"):
    return main([*COMMANDS[command].format(source, destination).split(), *flags])


def answers(path):
    return plain_session(str(path)).run(None, FEED)[0]


def assert_is(path, source):
    np.testing.assert_allclose(answers(path), answers(source), atol=1e-5)  # The order of float sums.


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def listing():
    return sorted(str(path) for path in Path().rglob("*") if path.name not in ("a.onnx", "b.onnx"))


@every_command
def test_a_command_replaces_only_its_own_kind(command, capsys):
    Path("notes.txt").write_text("mine")
    for name in "b.onnx", "notes.txt":
        before = Path(name).read_bytes()
        assert run(command, name) == 1
        assert Path(name).read_bytes() == before
        assert f"{name} exists" in capsys.readouterr().err
    Path("empty").touch()
    assert [run(command, "empty"), run(command, "empty"), run(command, "b.onnx", "--force")] == [0, 0, 0]
    assert run(command, "a.onnx", "--force") == 1


@pytest.mark.parametrize(("first", "second"), [("portable", "optimize"), ("web", "optimize"), ("optimize", "page")])
def test_another_commands_result_is_not_replaced(first, second):
    assert [run(first, "out"), run(second, "out")] == [0, 1]


def test_a_result_that_another_tool_has_edited_is_not_ours():
    octavo.quantize("a.onnx", "q.onnx", portable=True)
    edited = onnx.load("q.onnx")
    edited.graph.node.add(op_type="Neg", input=["y"], output=["z"])
    onnx.save(edited, "q.onnx")
    assert run("portable", "q.onnx") == 1


@pytest.mark.parametrize("function", ["optimize", "quantize"])
def test_python_replaces_any_file_unless_the_arguments_are_swapped(function):
    save = getattr(octavo, function)
    save("a.onnx", "b.onnx")
    with pytest.raises(ValueError, match="swapped"):
        save("b.onnx", "a.onnx")
    assert not read_outline("a.onnx").is_ours


def test_force_allows_even_that():
    assert [run("optimize", "fast.onnx"), run("optimize", "b.onnx", "--force", source="fast.onnx")] == [0, 0]
    assert_is("b.onnx", "a.onnx")


@every_command
@pytest.mark.parametrize(
    ("source", "old", "new"), [(0o600, None, 0o600), (0o444, None, 0o644), (0o644, 0o660, 0o660), (0o640, 0o644, 0o640)]
)
def test_modes(command, source, old, new):
    Path("a.onnx").chmod(source)
    if old:
        Path("out").touch()
        Path("out").chmod(old)
    assert run(command, "out") == 0
    assert {mode(path) for path in listing()} == {new}


def test_private_weights_make_a_private_result():
    onnx.save(onnx.load("a.onnx"), "a.onnx", save_as_external_data=True, location="w.bin")
    Path("w.bin").chmod(0o600)
    octavo.optimize("a.onnx", "out")
    assert mode("out") == mode("out.data") == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_owners_are_kept_and_another_group_gets_nothing():
    Path("out").touch()
    os.chown("out", 1234, 1234)
    Path("a.onnx").chmod(0o640)
    octavo.optimize("a.onnx", "out")
    assert (Path("out").stat().st_uid, Path("out").stat().st_gid, mode("out")) == (1234, 1234, 0o600)


@every_command
def test_a_link_stays_and_its_target_is_written(command):
    Path("store").mkdir()
    Path("link").symlink_to("store/target")
    assert [run(command, "link"), run(command, "link", source="b.onnx")] == [0, 0]
    assert Path("link").is_symlink()
    assert Path("store/target").stat().st_size
    if command == "external":
        assert listing() == ["link", "store", "store/target", "store/target.data", "target.data"]
        assert_is("link", "b.onnx"), assert_is("store/target", "b.onnx")


@every_command
def test_a_pipe_is_written_into(command):
    os.mkfifo(pipe := Path("pipe"))
    received = []
    (reader := threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)).start()
    assert [run(command, "pipe"), run(command.replace("external", "optimize"), "file")] == [0, 0]
    reader.join()
    assert pipe.is_fifo()
    assert received == [Path("file").read_bytes()]


def test_a_pipe_that_nobody_reads(monkeypatch, capsys):
    os.mkfifo("pipe")
    monkeypatch.setattr(destinations, "_SECONDS_FOR_A_READER", 0)
    assert run("optimize", "pipe") == 1
    assert "pipe: Nothing reads" in capsys.readouterr().err


def test_a_device_stays():
    try:
        os.mknod("null", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
        Path("null").write_bytes(b"")
    except PermissionError:
        pytest.skip("cannot make a device")
    assert run("optimize", "null") == 0
    assert Path("null").is_char_device()


def test_a_second_save_keeps_the_name_and_leaves_no_orphan():
    for source in "a.onnx", "b.onnx", "a.onnx":
        octavo.optimize(source, "out", external_data=True)
        assert listing() == ["out", "out.data"]
        assert_is("out", source)
    Path("out").unlink()
    octavo.optimize("b.onnx", "out", external_data=True)
    assert listing() == ["out", "out.data"]
    octavo.optimize("a.onnx", "out")
    assert listing() == ["out"]


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
@pytest.mark.parametrize("external", [False, True])
def test_an_earlier_result_under_another_name_keeps_its_weights(keep, external):
    octavo.optimize("a.onnx", "out", external_data=True)
    keep("out", "backup")
    for _ in range(2):
        octavo.optimize("b.onnx", "out", external_data=external)
    assert_is("backup", "a.onnx"), assert_is("out", "b.onnx")
    assert len(listing()) == 3 + external


def test_a_file_that_only_has_the_name_is_kept():
    Path("out.data").write_text("mine")
    octavo.optimize("a.onnx", "out", external_data=True)
    assert Path("out.data").read_text() == "mine"
    assert_is("out", "a.onnx")


def test_the_model_is_whole_wherever_a_second_save_stops(monkeypatch):
    def stopping(work):
        def call(*arguments, **keywords):
            if next(calls) == last:
                raise KeyboardInterrupt
            return work(*arguments, **keywords)

        return call

    both = []
    for source in "a.onnx", "b.onnx":
        octavo.optimize(source, "out", external_data=True)
        both.append(answers("out").tobytes())
    for last in range(7):  # noqa: B007
        octavo.optimize("a.onnx", "out", external_data=True)
        assert listing() == ["out", "out.data"]
        calls = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", stopping(Path.replace))
            patch.setattr(Path, "unlink", stopping(Path.unlink))
            stopped = run("external", "out", source="b.onnx") == 130
        assert answers("out").tobytes() in both
    assert not stopped


@pytest.mark.parametrize("command", ["optimize", "external", "quantize", "portable"])
def test_a_full_disk_names_the_destination(command, monkeypatch, capsys):
    def fill(model, path, data_name):
        raise OSError(28, "No space left on device", str(path))

    monkeypatch.setattr(serializing, "write", fill)
    assert run(command, "out") == 1
    assert capsys.readouterr().err == "octavo: out: No space left on device\n"
    assert listing() == []


def test_a_result_names_its_release_and_is_the_same_in_any_process(tmp_path):
    source = dynamic(Path("a.onnx"))
    octavo.optimize(source.absolute(), "here")
    command = [sys.executable, "-m", "octavo", "optimize", source, "/dev/stdout"]
    there = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert there.stdout == Path("here").read_bytes()
    assert there.stderr.decode().startswith("Wrote")
    assert read_outline("here").release == octavo.__version__
    assert_array_equal(answers("here"), octavo.InferenceSession(source).run(None, FEED)[0])


def test_no_result_holds_a_local_path(tmp_path, capsys):
    for command in COMMANDS:
        assert run(command, command, source=tmp_path / "a.onnx") == 0
    assert not [name for name in listing() if tmp_path.name.encode() in Path(name).read_bytes()]
    capsys.readouterr()
    assert main(["explain", str(tmp_path / "a.onnx"), "--json"]) == 0
    assert tmp_path.name not in capsys.readouterr().out

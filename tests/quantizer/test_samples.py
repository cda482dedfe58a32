"""Samples as users have them, and as `octavo run --record` saves them."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from octavo.cli import main
from octavo.quantizer import quantize
from support.float_models import build, dense, normal


def masked():
    body = """e = Gather(table, ids)
              m = Cast<to=1>(mask)
              s = Mul(e, m)
              a = Add(s, x)
              t = Tanh(a)
              y = MatMul(t, w)"""
    signature = "(int64[n] ids, int64[n,1] mask, float[n,64] x) => (float[n,16] y)"
    feed = {"ids": np.arange(20), "mask": np.arange(20)[:, None] % 2, "x": np.rint(normal(20, 64) * 8) / 8}
    return build(signature, body, table=normal(20, 64), w=normal(64, 16)), feed


@pytest.mark.parametrize(
    "change",
    [
        lambda feed: {"x": feed["x"].astype(np.float64)},
        lambda feed: {"x": feed["x"].astype(np.float16)},
        lambda feed: {"x": np.asfortranarray(feed["x"].astype(">f4"))},
        lambda feed: {"ids": feed["ids"].astype(np.int32), "mask": feed["mask"].astype(bool)},
        lambda feed: {"ids": feed["ids"].tolist(), "token_type_ids": feed["ids"], "offsets": [[1], [2, 3]]},
    ],
)
def test_other_types_and_spare_keys_give_the_same_file(change, tmp_path):
    model, feed = masked()
    quantize(model, tmp_path / "clean.onnx", samples=feed)
    quantize(model, tmp_path / "other.onnx", samples=feed | change(feed))
    assert (tmp_path / "other.onnx").read_bytes() == (tmp_path / "clean.onnx").read_bytes()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"ids": np.arange(20) + 0.5}, "has values in 'ids' that int64 cannot hold"),
        ({"x": np.full((20, 64), np.inf)}, "has an infinite value in 'x'"),
        ({"x": np.zeros((0, 64))}, "is empty: x has the shape [0, 64]"),
        ({"ids": np.arange(20) + 5}, ""),  # Beyond the table, which only running it shows.
        (None, "is not an .npz file"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(change, fault, tmp_path, capsys):
    model, feed = masked()
    source, good, bad = (tmp_path / name for name in ("float.onnx", "good.npz", "bad.npz"))
    onnx.save(model, source)
    np.savez(good, **feed)
    np.savez(bad, **feed | change) if change else bad.touch()
    assert main(["quantize", str(source), str(tmp_path / "q.onnx"), "--samples", str(good), str(bad)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{bad} {fault}".strip() in line
    assert not (tmp_path / "q.onnx").exists()


def test_many_samples_of_one_row_each(tmp_path):
    model, _ = dense()
    report = quantize(
        model, tmp_path / "q.onnx", samples=({"x": normal(1, 70, seed=n)} for n in range(50)), static=True
    )
    assert 28 < report.worst_channel_snr < report.snr < 60


def test_recorded_feeds_calibrate(tmp_path):
    model, _ = dense()
    onnx.save(model, source := tmp_path / "float.onnx")
    program = """
import os, numpy, onnxruntime
session = onnxruntime.InferenceSession("float.onnx")
os.chdir("/")
for number in range(1, 201):
    session.run(None, input_feed={"x": numpy.full((2, 70), number / 200, numpy.float32)})
"""
    command = [sys.executable, "-m", "octavo", "run", "--record", "feeds", sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    (folder,) = (tmp_path / "feeds").iterdir()
    assert f"recording feeds in {folder}" in done.stderr
    files = sorted(folder.iterdir())
    numbers = [round(float(np.load(path)["x"][0, 0]) * 200) for path in files]
    assert numbers == [*range(1, 33), 40, 48, 56, 64, 80, 96, 112, 128, 160, 192]
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *files))
    assert quantize(source, tmp_path / "q.onnx", samples=folder).snr > 28
    with pytest.raises(ValueError, match="name the folder of one model's samples"):
        quantize(source, tmp_path / "q.onnx", samples=folder.parent)

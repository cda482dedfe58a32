import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import octavo
from octavo.cli import main
from octavo.files.model_files import as_given
from octavo.paddle import read_paddle
from support.checks import decibels

MODELS = sorted(path for path in Path(__file__).with_name("fixtures").glob("*/model.*") if path.suffix != ".pdiparams")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name)
@pytest.mark.parametrize(("strict", "min_db"), [(True, 35), (False, 25)])
def test_paddle_models_match_paddle(path, strict, min_db):
    """Without strict, observers round too, as a real quantizer would."""
    expected = np.load(path.with_name("expected.npz"))
    session = octavo.InferenceSession(path, strict=strict)
    assert (
        decibels(expected["output"], session.run(None, {session.get_inputs()[0].name: expected["input"]})[0]) > min_db
    )


@pytest.mark.parametrize("path", [p for p in MODELS if "operators" not in p.parent.name], ids=lambda p: p.parent.name)
def test_quantized_networks_compute_in_integers(path):
    assert {(report.runs_in, report.arithmetic) for report in octavo.explain(path)} == {("octavo", "int8")}


def test_a_suffix_in_capitals_opens(tmp_path):
    folder = Path(__file__).with_name("fixtures") / "static"
    shutil.copy(folder / "model.pdiparams", tmp_path)
    session = octavo.InferenceSession(shutil.copy(folder / "model.pdmodel", tmp_path / "model.PDMODEL"))
    assert session.outcome.startswith("rewritten")
    assert as_given(tmp_path / "model.PDMODEL") == as_given(folder / "model.pdmodel")


def test_compare_with_strict_ignores_observers(tmp_path, capsys):
    path = Path(__file__).with_name("fixtures") / "dygraph" / "model.pdmodel"
    (strict := tmp_path / "strict.onnx").write_bytes(read_paddle(path, strict=True).SerializeToString())
    assert main(["compare", str(strict), str(path), "--strict", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["stock_decibels"] == "inf"

import numpy as np
import onnx_ir as ir
import pytest
from onnx import parser

from octavo.files.invented_feeds import make_feed

TEXT = "int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask, int64[batch, sequence] token_type_ids"


def model(inputs, body="y = Constant<value = float {0}>()", constants=""):
    header = '<ir_version: 9, opset_import: ["": 17]>'
    return ir.from_proto(parser.parse_model(f"{header} g ({inputs}) => (float y) {constants} {{ {body} }}"))


def test_tokens_fit_the_vocabulary_and_share_their_shape():
    text = model(TEXT, "y = Gather(table, input_ids)", "<float[3] table = {1, 2, 3}>")
    feed = make_feed(text, [("", (2, 50))])
    assert {array.shape for array in feed.values()} == {(2, 50)}
    assert set(feed["input_ids"].flat) == {0, 1, 2}
    assert feed["attention_mask"].all()
    assert not feed["token_type_ids"].any()


def test_given_arrays_set_the_sizes_of_the_rest():
    feed = make_feed(model(TEXT), given={"input_ids": np.ones((3, 5), np.int32)})
    assert (feed["input_ids"].dtype, feed["attention_mask"].shape) == (np.int64, (3, 5))


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[n, c, h, w] pixels", (1, 3, 224, 224)),
        ("uint8[n, h, w, 3] image", (1, 224, 224, 3)),
        ("float[batch, length] input_values", (1, 16000)),
        ("float[batch, 4, past_sequence_length, 8] key", (1, 4, 0, 8)),
    ],
)
def test_default_shapes(declared, shape):
    assert [array.shape for array in make_feed(model(declared)).values()] == [shape]


def test_speech_inputs_agree():
    speech = model("int64[batch, phonemes] input, int64[batch] input_lengths, float[3] scales")
    feed = make_feed(speech, [("phonemes", (40,))])
    assert feed["input_lengths"].tolist() == [40]
    assert (feed["scales"] > 0).all()


def test_given_integers_are_narrowed_only_if_they_fit():
    narrow = model("int8[n] x")
    assert make_feed(narrow, given={"x": np.array([-128, 127])})["x"].tolist() == [-128, 127]
    with pytest.raises(ValueError, match="'x': expected values that fit in int8"):
        make_feed(narrow, given={"x": np.array([200])})

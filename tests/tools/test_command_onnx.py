"""The `hagane` command on ONNX models, held against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from tests.tools.test_command import hagane, in_an_empty_folder, inputs, normal  # noqa: F401

SCORES = """
scores (float[batch, length, 8] x, int64[batch, length] types) => (float[batch, length, 3] "gpu_0/y") {
  marks = Gather(table, types)
  sum = Add(x, marks)
  logits = MatMul(sum, w)
  "gpu_0/y" = Softmax(logits)
}"""


def save(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, "model.onnx")
    return "model.onnx"


def scores():
    return save(SCORES, table=normal(2, 8), w=normal(8, 3))


def test_a_model_gives_the_same_results_as_it_is_as_a_saved_program_and_exported_again():
    assert "input    x : f32[batch, length, 8]" in hagane("export", scores(), "--output", "saved.hagane")
    hagane("export", "saved.hagane", "--output", "again.onnx", "--opset", "20")
    assert onnx.load("again.onnx").opset_import[0].version == 20
    for batch in (1, 7):
        given = {"x": normal(batch, 5, 8), "types": np.arange(batch * 5).reshape(batch, 5) % 2}
        (expected,) = onnxruntime.InferenceSession("model.onnx").run(None, given)
        np.testing.assert_allclose(onnxruntime.InferenceSession("again.onnx").run(None, given)[0], expected, atol=1e-5)
        for path in ("model.onnx", "saved.hagane"):
            hagane("run", path, *inputs(**given), "--output", f"{path}.out")
            np.testing.assert_allclose(np.load(f"{path}.out/gpu_0_y.npy"), expected, atol=1e-5)


def test_a_shape_fixes_its_dimensions_in_every_input_and_a_size_leaves_them_dynamic():
    assert "input types : i64[3, 4]" in hagane("dump", scores(), "--shape", "x=3x4x8", "--stage", "captured")
    assert "sizes    batch = 1, length = 9\n" in hagane("bench", "model.onnx", "--size", "length=9", "--seconds", "0")
    assert "speedup" in hagane("tune", "model.onnx", "--budget", "1ms", "--tuning-file", "tuned.json")
    hagane("export", "model.onnx", "--aot", "out", "--shape", "types=1x16")
    assert "out_gpu_0_y : f32[1, 16, 3]" in Path("out/model.h").read_text()


def test_unknown_sizes_need_not_be_equal():
    path = save('open (float["?", "?", ?, x_2] x) => (float[a, b, c, d] y) { y = Relu(x) }')
    hagane("export", path, "--output", "open.hagane")
    assert "y : f32[2, 3, 4, 5]" in hagane("run", "open.hagane", "--shape", "x=2x3x4x5")


def test_export_fixes_no_size_that_the_user_did_not_give():
    path = save("narrow (float[batch] x) => (float[batch] y) { y = Add(x, w) }", w=normal(2))
    assert "y : f32[2]" in hagane("run", path)
    assert "--shape" in hagane("export", path, "--output", "narrow.hagane", code=1)
    assert "x : f32[1]" in hagane("export", path, "--output", "narrow.hagane", "--shape", "x=1")


def test_an_input_that_decides_a_shape_needs_a_file_and_becomes_a_constant():
    path = save("folded (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    assert "needs --input shape=FILE.npy" in hagane("run", path, code=1)
    assert "y : f32[3, 2]" in hagane("run", path, *inputs(shape=np.array([-1, 2])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "cut.onnx"], "cut.onnx"),
        (["run", "model.onnx", "--shape", "z=1"], "no input `z`; it has x, types"),
        (["run", "model.onnx", "--size", "width=1"], "no symbol `width`; it has batch, length"),
        (["run", "model.onnx", "--shape", "x=1x2x9"], "f32[1, 2, 9]"),
        (["run", "model.onnx", "--input", "x=double.npy"], "double.npy holds f64[1, 2, 8]"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    Path("cut.onnx").write_bytes(Path(scores()).read_bytes()[:200])
    inputs(double=np.zeros((1, 2, 8)))
    assert message in hagane(*arguments, code=1)

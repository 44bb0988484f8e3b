"""Models that ask for too much are refused by a command that has little memory and time."""

import os
import resource
import subprocess
from pathlib import Path

import onnx
import onnx.parser
import pytest

ENDLESS = """y = Loop(, yes, x) <body = b (int64 i, bool c, float[1] n) => (bool more, float[1] next) {{ {} }}>"""


def parse(body, weights=""):
    signature = f"g (float[1] x) => (float[] y) <bool yes = {{1}}, float one = {{1}} {weights}>"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {signature} {{ {body} }}')


def field(number, payload):
    length, size = bytearray(), len(payload)
    while size >= 128:
        length.append(size % 128 + 128)
        size //= 128
    return bytes([8 * number + 2, *length, size]) + payload


def nested_sequences():
    type_ = b""
    for _ in range(1000):
        type_ = field(4, field(1, type_))
    return field(7, field(11, field(2, type_)))


def shared_data():
    Path("weights").write_bytes(bytes(4 << 20))
    names = [f"w{i}" for i in range(1000)]
    model = parse(f"y = Sum({', '.join(names)})")
    for name in names:
        weight = model.graph.initializer.add(name=name, dims=[1 << 20], data_type=onnx.TensorProto.FLOAT)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="weights")
    return model


MODELS = {
    "the model has more than 200000 nodes": lambda: field(7, field(1, b"") * 20_000_000),
    "more than 5000000 messages": lambda: field(7, field(1, field(5, b"") * 20_000_000)),
    "corrupt": lambda: b"\x7b\x7c" + field(7, field(1, b"") * 20_000_000),  # a group must not hide them
    "nested more than 32 deep": nested_sequences,
    "more than 8 times the size of this file": shared_data,
    "more than 200000 nodes are not supported, in": lambda: parse(
        "wide = Expand(x, sizes) [lrn] y = LRN<size = 1000000000>(wide)", ", int64[2] sizes = {1, 1000000000}"
    ),
    "more than 200000 nodes are not supported": lambda: parse(
        ENDLESS.format(f"more = Identity(c) next = Sum({', '.join(['n'] * 1_700_000)})")
    ),
    "working out its shapes and conditions takes more than": lambda: parse(
        ENDLESS.replace(" x)", " start)").format("next = Add(n, one) more = Greater(next, one)"),
        ", float start = {1}",
    ),
    "by way of more than 65536 elements": lambda: parse(
        """image = Expand(one, ones)
        far = Conv<pads = [500000000, 500000000], strides = [1000000000]>(image, image)
        sizes = Cast<to = 7>(far)
        y = Expand(x, sizes)""",
        ", int64[3] ones = {1, 1, 1}",
    ),
    "at most 16 dimensions, not 1025": lambda: parse(
        "axes = Expand(zero, count) y = Unsqueeze(x, axes)", ", int64 zero = {0}, int64[1] count = {1024}"
    ),
    "cannot antialias axis 0": lambda: parse(
        """half = Expand(x, far)
        whole = Concat<axis = 0>(half, half)
        y = Resize<mode = "linear", antialias = 1>(whole, , , sizes)""",
        f", int64[1] far = {{{1 << 56}}}, int64[1] sizes = {{1}}",
    ),
    "more than 4096 characters": lambda: parse(f'y = Einsum<equation = "{"a" * 10_000}">(x)'),
}


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    if "HAGANE_SANITIZE" not in os.environ:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@pytest.mark.parametrize("cause", MODELS)
def test_a_model_past_a_limit_is_refused(tmp_path, monkeypatch, cause):
    command = [Path(os.environ["HAGANE_BIN"]).resolve() / "hagane", "run", "model.onnx", "--threads", "1"]
    monkeypatch.chdir(tmp_path)
    model = MODELS[cause]()
    Path("model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    result = subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=cap)
    assert result.returncode == 1 and cause in result.stderr

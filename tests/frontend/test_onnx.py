"""ONNX in and out: a slice of the node tests, models held against ONNX Runtime and PyTorch, and bad files."""

import random
from functools import partial

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from tests.frontend.onnx_suite.cases import Status, check, check_export, node_tests, onnx_runtime
from tests.frontend.onnx_suite.runner import HaganeError, Runner

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def runner():
    with Runner() as running:
        yield running


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def reference(model, inputs):
    session = onnx_runtime(model)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def matches(runner, model, *calls, task="compiled", **settings):
    """Gives the explanation."""
    answer = runner.run(model, *calls, task=task, **settings)
    for results, inputs in zip(answer.results, calls, strict=True):
        for got, want in zip(results, reference(model, inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    return answer.explanation


@pytest.fixture(scope="module")
def some_node_tests():
    """One test of each op, and some of those that spell an op out."""
    cases = node_tests()
    random.Random(0).shuffle(cases)
    chosen = {case.model.graph.node[0].op_type: case for case in cases if len(case.model.graph.node) == 1}
    return [*chosen.values(), *[case for case in cases if len(case.model.graph.node) > 1][:25]]


@pytest.mark.parametrize(("judge", "least"), [(check, 170), (partial(check_export, opset=18), 160)])
def test_a_slice_of_the_node_tests(runner, some_node_tests, judge, least):
    verdicts = {case.name: judge(case, runner) for case in some_node_tests}
    assert {name: verdict for name, verdict in verdicts.items() if verdict.is_failure} == {}
    assert sum(verdict.status == Status.PASSES for verdict in verdicts.values()) >= least


def exported(runner, path, name, opset, dynamic, *inputs):
    """The model, once it has passed the checker and given Hagane's results in ONNX Runtime."""
    answer = runner.run(name, *([x] for x in inputs), task="export", output=path, opset=opset, dynamic=dynamic)
    onnx.checker.check_model(path, full_check=True)
    session = onnx_runtime(path)
    for x, results in zip(inputs, answer.results, strict=True):
        for index, (theirs, ours) in enumerate(zip(session.run(None, {"x": x}), results, strict=True)):
            np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4, strict=True, err_msg=f"output {index}")
    return onnx.load(path)


def sizes_of(port):
    return [size.dim_param or size.dim_value for size in port.type.tensor_type.shape.dim]


@pytest.mark.parametrize(("opset", "ops"), [(17, {"Softmax", "Erf"}), (23, {"Attention", "Gelu"})])
def test_the_demo_gpt_is_exported(runner, tmp_path, opset, ops):
    inputs = [RANDOM.integers(0, 65, sizes) for sizes in [(3, 20), (1, 64), (7, 5)]]
    model = exported(runner, tmp_path / "gpt.onnx", "char_gpt", opset, ["batch", "length"], *inputs)
    assert {node.op_type for node in model.graph.node} >= {"LayerNormalization", "Gemm", "Gather", *ops}
    assert sizes_of(model.graph.output[0]) == ["batch", "length", 65]


def test_the_fashion_mnist_network_is_exported(runner, tmp_path):
    inputs = [normal(batch, 1, 28, 28) for batch in [3, 1, 7]]
    model = exported(runner, tmp_path / "fashion.onnx", "fashion_mnist", 17, ["batch"], *inputs)
    assert [node.op_type for node in model.graph.node[:4]] == ["Conv", "BatchNormalization", "Relu", "MaxPool"]
    assert [(port.name, sizes_of(port)) for port in model.graph.input] == [("x", ["batch", 1, 28, 28])]
    matches(runner, model, [inputs[2]])


def test_an_export_checks_its_constraints(runner, tmp_path):
    model = exported(runner, tmp_path / "m.onnx", "by size", 17, ["batch"], normal(3), normal(4))
    with pytest.raises(Exception, match="needs batch <= 4"):
        reference(model, [normal(5)])
    assert "out of range" in refusal(runner, model, [normal(5)])


def test_an_input_can_be_an_output(runner, tmp_path):
    model = parse("g (float[2] x) => (float[2] x, float[2] y) { y = Neg(x) }")
    runner.run(model, [normal(2)], task="export again", output=tmp_path / "m.onnx", opset=17)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    matches(runner, onnx.load(tmp_path / "m.onnx"), [normal(2)])


@pytest.mark.parametrize("opset", [17, 24])
def test_views_writes_and_control_flow_are_exported(runner, tmp_path, opset):
    x = normal(3, 4, 6, 6)
    exported(runner, tmp_path / "medley.onnx", "medley", opset, ["batch"], x, -x, x[:1])


@pytest.mark.parametrize(
    ("name", "opset", "message"),
    [
        ("special", 17, r"not supported at opset 17: lgamma \(in lgamma\), scan \(in cumprod\)"),
        ("special", 16, "the opset must be from 17 to 29"),
        ("random", 17, "state is not supported"),
    ],
)
def test_an_export_that_fails_leaves_the_old_file(runner, tmp_path, name, opset, message):
    (tmp_path / "old.onnx").write_text("old")
    with pytest.raises(HaganeError, match=message):
        runner.run(name, [normal(3)], task="export", output=tmp_path / "old.onnx", opset=opset, dynamic=[])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


HEADS = """
    heads (float[batch, length, 8] x) => (float[batch, length, 8] y, int64[2] sizes) {
        shape = Shape(x)
        sizes = Slice(shape, zero, two)
        length = Gather(shape, one)
        width = Slice(shape, two, end)
        half = Div(width, two)
        split = Concat<axis = 0>(sizes, two, half)
        parts = Reshape(x, split)
        steps = Range(origin, length, one)
        places = Gather(table, steps)
        ones = ConstantOfShape<value = int64[1] {1}>(three)
        is_free = Equal(shape, minus)
        target = Where(is_free, ones, shape)
        spread = Expand(places, target)
        mixed = Softmax(parts)
        joined = Reshape(mixed, flat)
        y = Add(joined, spread)
    }"""


def heads_model():
    integers = {"zero": [0], "two": [2], "three": [3], "end": [2**63 - 1], "minus": [-1], "flat": [0, 0, -1]}
    return parse(HEADS, table=normal(40, 8), one=1, origin=0, **integers)


def test_shape_arithmetic_stays_symbolic(runner):
    calls = [[normal(*sizes, 8)] for sizes in [(2, 5), (3, 9), (1, 1), (7, 40)]]
    assert "1 graph, 0 recompiles, 0 graph breaks" in matches(runner, heads_model(), *calls, task="dynamic")
    matches(runner, heads_model(), calls[0], task="uncompiled")


def test_an_input_that_decides_a_shape_is_guarded_by_value(runner):
    model = parse("""g (float[4, 6] x, int64[1] rows) => (float[a, b] y) {
        rest = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(rows, rest)
        y = Reshape(x, shape) }""")
    explanation = matches(runner, model, *([normal(4, 6), np.array([rows])] for rows in [2, 3, 2, 3]))
    assert "2 graphs, 1 recompile, 0 graph breaks" in explanation
    assert "changed its value, which decides a shape" in explanation


BRANCH = """
    g (float[n] x) => (float[m] y) {
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = a () => (float[m] up) { up = Mul(x, w) },
            else_branch = b () => (float[m] down) { down = %s }>
    }"""


@pytest.mark.parametrize(("other", "breaks"), [("Sin(x)", 0), ("Concat<axis = 0>(x, w)", 1)])
def test_data_picks_a_branch(runner, other, breaks):
    model = parse(BRANCH % other, zero=np.float32(0), w=normal(5))
    x = np.abs(normal(5))
    assert f"{breaks} graph break" in matches(runner, model, [x], [-x], [2 * x])


def test_gradients_go_through_layers_and_branches(runner):
    weights = {"filters": normal(4, 3, 3, 3), "matrix": normal(5, 16)}
    text = """g (float[n, 3, 5, 5] x, bool flag) => (float[n, 5] y) {
        image = Conv<pads = [1, 0, 0, 1]>(x, filters)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image)
        rows = Flatten(pooled)
        y = If(flag) <
            then_branch = a () => (float[n, 5] up) { up = Gemm<transB = 1, alpha = 0.1>(rows, matrix) },
            else_branch = b () => (float[n, 5] down) { z = Gemm<transB = 1>(rows, matrix) down = Sigmoid(z) }> }"""
    calls = [[normal(2, 3, 5, 5), np.array(flag)] for flag in [True, False]]
    answer = runner.run(parse(text, **weights), *calls, task="gradients")
    for (x, flag), gradients in zip(calls, answer.results, strict=True):
        leaves = [torch.tensor(array, requires_grad=True) for array in [x, *weights.values()]]
        z = F.linear(F.max_pool2d(F.conv2d(F.pad(leaves[0], (0, 1, 1, 0)), leaves[1]), 2).flatten(1), leaves[2])
        wanted = torch.autograd.grad((0.1 * z if flag else z.sigmoid()).square().sum(), leaves)
        for got, want in zip(gradients, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_pairs_multiply_integers(runner, tmp_path, dtype):
    text = """g (float[2, 8, 6, 6] x) => (float[2, 7] y) {
        q = QuantizeLinear(x, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis = 0>(filters, filter_scales)
        image = Conv<pads = [1, 1, 1, 1]>(d, w, bias)
        flat = Flatten(image)
        q2 = QuantizeLinear(flat, scale, zero)
        d2 = DequantizeLinear(q2, scale, zero)
        m = DequantizeLinear<axis = 0>(matrix, row_scales, row_zeros)
        y = Gemm<transB = 1>(d2, m) }"""
    # With scales that are powers of two, the float products of the reference are exact too.
    model = parse(
        text,
        scale=np.float32(2**-4),
        zero=dtype(37),
        filters=RANDOM.integers(-128, 128, (4, 8, 3, 3), np.int8),
        filter_scales=np.float32(2.0 ** np.arange(-12, -8)),
        bias=np.float32([1, 0, -1, 0.5]),
        matrix=RANDOM.integers(-128, 128, (7, 144), np.int8),
        row_scales=np.float32(2.0 ** np.arange(-12, -5)),
        row_zeros=np.arange(7, dtype=np.int8),
    )
    matches(runner, model, [normal(2, 8, 6, 6)], dump=tmp_path)
    (captured,) = tmp_path.rglob("*captured*")
    products = [line for line in captured.read_text().splitlines() if "= convolution(" in line or "= matmul(" in line]
    assert [" : i32[" in line for line in products] == [True, True]


AS_IN_PYTORCH = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'


@pytest.mark.parametrize(
    ("opset", "body", "shape"),
    [
        (9, "y = Softmax(x)", (2, 3, 4)),
        (9, "y = Slice<starts = [1, -3], ends = [9, -1], axes = [0, 2]>(x)", (3, 2, 5)),
        (9, "y = Pad<pads = [0, 2, 1, -1], value = 1.5>(x)", (2, 3)),
        (9, "y = Clip<min = -0.5>(x)", (9,)),
        (9, "y, i = TopK<k = 2>(x)", (3, 5)),
        (9, "a = Unsqueeze<axes = [3, 0]>(x) y = Squeeze<axes = [0]>(a)", (2, 3)),
        (9, 's = Constant<value = float[4] {1, 1, 2, 1.5}>() y = Upsample<mode = "linear">(x, s)', (1, 2, 3, 4)),
        (10, "s = Constant<value = float[4] {1, 1, 0.6, 1.7}>() y = Resize(x, s)", (1, 2, 5, 4)),
        (11, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]>(x)", (1, 2, 6, 7)),
        (11, "y = AveragePool<kernel_shape = [3, 3], pads = [0, 2, 1, 0]>(x)", (1, 2, 5, 5)),
        (12, "m, i = MaxPool<kernel_shape = [3], pads = [2, 1]>(x) y = Cast<to = 1>(i)", (2, 3, 7)),
        (18, 'y = Einsum<equation = "...ij,...kj,...kk">(x, x, x)', (2, 3, 3)),
        (18, "y = local.scaled<by = 3.0>(x)", (4,)),
        (18, "y = local.scaled(x)", (4,)),
        (18, "s = Constant<value_floats = [0.7]>() y = Resize(x, , s)", (10,)),
        (18, f"s = Constant<value_ints = [18]>() y = Resize<{AS_IN_PYTORCH}>(x, , , s)", (14,)),
    ],
)
def test_forms_that_the_node_tests_lack(runner, opset, body, shape):
    function = f"""<domain: "local", opset_import: ["" : {opset}]>
        scaled <by: float = 2.0> (a) => (b) {{ k = Constant<value_float: float = @by>() b = Mul(a, k) }}"""
    model = parse(f"g (float{list(shape)} x) => (float[] y) {{ {body} }} {function if 'local' in body else ''}", opset)
    matches(runner, model, [normal(*shape)])


def test_an_lstm_with_lengths_and_both_directions(runner):
    text = """g (float[5, 3, 4] x, int32[3] lengths) => (float[] y, float[] h, float[] c) {
        y, h, c = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths) }"""
    model = parse(text, w=normal(2, 8, 4), r=normal(2, 8, 2), b=normal(2, 16))
    matches(runner, model, [normal(5, 3, 4), np.int32([5, 2, 3])])


def refusal(runner, model, *calls):
    with pytest.raises(HaganeError) as caught:
        runner.run(model, *calls)
    return str(caught.value)


def test_one_error_lists_all_that_is_unsupported(runner):
    model = parse("g (float[2, 2] x) => (uint32[] y) { a = Det(x) b = local.Mystery(a) y = Cast<to = 12>(b) }")
    assert 'not supported: the op "Det", the op "local.Mystery", the type uint32' in refusal(runner, model)


def test_errors_name_the_input_or_the_node(runner):
    model = parse("g (float[n, 3] x) => (float[] y) { a = Relu(x) [layer] y = MatMul(a, a) }")
    assert 'the input "x" must be f32["n", 3], not f32[2, 4]' in refusal(runner, model, [normal(2, 4)])
    assert refusal(runner, model, [normal(2, 3)]).endswith('3 and 2 differ (model.onnx:2), in the node "layer"')


def test_a_loop_that_never_ends_is_refused(runner):
    text = """g (int64 x) => (int64 y) {
        y = Loop(, yes, zero) <body = b (int64 i, bool c, int64 n) => (bool more, int64 next) {
            next = Add(n, one)
            more = Greater(next, zero) }> }"""
    assert "more than 200000 nodes" in refusal(runner, parse(text, yes=True, zero=0, one=1), [np.array(0)])


def test_external_data_is_confined_to_the_folder(runner, tmp_path):
    model = parse("g (float[300] x) => (float[300] y) { y = Add(x, w) }", w=normal(300))
    inputs = [normal(300)]
    (want,) = reference(model, inputs)
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights")
    np.testing.assert_array_equal(runner.run(path, inputs).results[0][0], want)

    def with_entry(key, value):
        changed = onnx.load(path, load_external_data=False)
        next(entry for entry in changed.graph.initializer[0].external_data if entry.key == key).value = value
        path.with_name("changed.onnx").write_bytes(changed.SerializeToString())
        return path.with_name("changed.onnx")

    (tmp_path / "outside").write_bytes(bytes(1200))
    path.with_name("link").symlink_to(tmp_path / "outside")
    for location in ["../outside", str(tmp_path / "outside"), "link", "a/../../outside"]:
        assert "is not in the model's folder" in refusal(runner, with_entry("location", location))
    assert "cannot open the external data" in refusal(runner, with_entry("location", "absent"))
    assert "truncated" in refusal(runner, with_entry("offset", "4"))
    assert 'the offset of external data cannot be "-4"' in refusal(runner, with_entry("offset", "-4"))
    assert "it has 8 bytes, but needs 1200" in refusal(runner, with_entry("length", "8"))


def nested(depth):
    """Python's protobuf would refuse to make it."""

    def field(number, payload):
        length, size = bytearray(), len(payload)
        while size >= 128:
            length.append(size % 128 + 128)
            size //= 128
        return bytes([8 * number + 2, *length, size]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x08" + field(7, graph)


def with_initializer(**fields):
    model = parse("g (float x) => (float y) { y = Add(x, w) }")
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    return model


def doubling_functions(count):
    model = parse("g (float x) => (float y) { y = local.f0(x) }")
    for i in range(count):
        op, domain = (f"f{i + 1}", "local") if i + 1 < count else ("Neg", "")
        nodes = [helper.make_node(op, [a], [b], domain=domain) for a, b in ["ab", "bc"]]
        model.functions.append(helper.make_function("local", f"f{i}", ["a"], ["c"], nodes, model.opset_import))
    return model


NEGATION = "g (float x) => (float y) { y = Neg(x) }"
BAD_FILES = {
    "has no graph": lambda: b"",
    "corrupt, or is no ONNX model": lambda: b"This is some text, and not a model.",
    "nested more than 32 deep": lambda: nested(5000),
    "functions are nested more than 32 deep": lambda: doubling_functions(1000),
    "expand to more than": lambda: doubling_functions(30),
    "too new: its opset is 99": lambda: parse(NEGATION, 99),
    "too new: its IR version is 99": lambda: helper.make_model(parse(NEGATION).graph, ir_version=99),
    "opset 6 is not supported": lambda: parse(NEGATION, 6),
    "has a cycle": lambda: parse("g (float x) => (float y) { a = Add(x, y) y = Neg(a) }"),
    '"local.f" calls itself': lambda: parse(
        'g (float x) => (float y) { y = local.f(x) } <domain: "local"> f (a) => (b) { b = local.f(a) }'
    ),
    '"z" is used, but never defined': lambda: parse("g (float x) => (float y) { y = Neg(z) }"),
    '"y" is defined twice': lambda: parse("g (float x) => (float y) { y = Neg(x) y = Abs(x) }"),
    "it has 4 bytes, but needs 4000000000000": lambda: with_initializer(dims=[10**12], float_data=[1]),
    "negative, too large or too many": lambda: with_initializer(dims=[2**62, 8]),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(runner, tmp_path, message):
    content = BAD_FILES[message]()
    (tmp_path / "bad.onnx").write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    assert message in refusal(runner, tmp_path / "bad.onnx")


def test_a_file_that_is_cut_short_says_so(runner, tmp_path):
    model = heads_model()
    del model.opset_import[1:]
    content = model.SerializeToString()
    for size in [*range(8), *range(8, len(content), 37), *range(len(content) - 8, len(content))]:
        (tmp_path / "short.onnx").write_bytes(content[:size])
        assert "truncated" in refusal(runner, tmp_path / "short.onnx"), size


def test_a_changed_byte_never_crashes(runner, tmp_path):
    model = parse(
        HEADS, table=normal(3, 8), one=1, origin=0, zero=[0], two=[2], three=[3], end=[9], minus=[-1], flat=[0, 0, -1]
    )
    content = model.SerializeToString()
    dice = random.Random(0)
    refused = 0
    for _ in range(200):
        changed = bytearray(content)
        changed[dice.randrange(len(changed))] ^= 1 << dice.randrange(8)
        (tmp_path / "changed.onnx").write_bytes(changed)
        try:
            runner.run(tmp_path / "changed.onnx", [normal(2, 3, 8)])
        except HaganeError:
            refused += 1
    assert refused > 100

"""What a user of torch.compile(backend="hagane") can count on."""

import gc
import os
import threading
import time
import weakref

import pytest
import torch
import torch.nn.functional as F
from beside_eager import check, compiled, leaf
from tests.python.device import DEVICE, cpu_only, error_in_eager, finish, use_device
from torch import nn

import hagane


@torch.library.custom_op("hagane_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)
triple.register_autograd(lambda _, g: triple(g))


def with_foreign_op(x):
    return triple(x.sin()).cos()


def graphs():
    return hagane.explain().graphs


def aten_calls(function, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)
    return {event.name for event in profile.events() if event.name.startswith("aten::")}


def two_layers():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 4))


def test_tensors_are_not_copied_whatever_their_strides():
    function = compiled(lambda a, b, c: a @ b + c)
    inputs = torch.randn(7, 5).t(), torch.randn(14, 9)[::2, 1:], torch.randn(8).expand(5, 8)
    torch.testing.assert_close(function(*inputs), inputs[0] @ inputs[1] + inputs[2])
    assert aten_calls(function, *inputs) == set()


def test_results_have_the_strides_of_eager():
    def function(image, matrix, weight):
        return image.relu(), matrix.t() * 2, F.conv2d(image, weight), (matrix + 1)[::2], matrix.sum(0).expand(3, 6)

    inputs = torch.randn(2, 5, 6, 3).permute(0, 3, 1, 2), torch.randn(4, 6), torch.randn(4, 3, 3, 3)
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), check_stride=True)


def test_inputs_are_written_in_place_and_results_alias_as_in_eager():
    def function(x, y):
        x[1:].mul_(2)
        total = x + y
        return x.t(), total, total[0]

    x, y = torch.randn(3, 4), torch.randn(3, 4)
    twin, version = x.clone(), x._version
    got = compiled(function)(x, y)
    torch.testing.assert_close((got, x), (function(twin, y), twin))
    assert got[0].data_ptr() == x.data_ptr()
    assert got[1].data_ptr() == got[2].data_ptr()
    assert x._version > version


def test_inputs_that_overlap_only_in_a_later_call_are_read_before_they_are_written():
    function = compiled(lambda target, source: target.copy_(source.flip(0)))
    function(torch.zeros(100), torch.ones(100))
    memory = torch.arange(100.0)
    function(memory, memory.view(100))
    torch.testing.assert_close(memory, torch.arange(100.0).flip(0))


def test_one_more_compile_serves_every_later_size():
    def function(x, w):
        return (x @ w).softmax(-1).reshape(-1)[1:] / x.shape[0]

    ours = compiled(function)
    for rows, depth in [(4, 8), (5, 9), (33, 2), (2, 70)]:
        check(function, torch.randn(rows, depth), torch.randn(depth, 19), ours=ours)
    assert len(graphs()) == 2


def test_autocast_rounds_where_eager_does():
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Linear(6, 8), nn.LayerNorm(8), nn.Linear(8, 2))
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        # Eager sums the gradients of the norm's parameters in bfloat16, with an error that depends on its threads.
        check(model, torch.randn(5, 3, 8), tolerance=5e-2)


def test_manual_seed_repeats_random_numbers():
    function = compiled(lambda x: (F.dropout(x, 0.5), torch.randn_like(x), torch.randn_like(x)))
    x = torch.ones(1000)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(torch.stack(function(x)))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert not torch.equal(draws[2], torch.stack(function(x)))
    assert not torch.equal(draws[0][1], draws[0][2])


def busy_threads(work):
    """How many threads of this process took a fair part in the work."""

    def nanoseconds():
        tasks = os.listdir("/proc/self/task")
        # The kernel's id for the clock of one thread.
        return {task: time.clock_gettime_ns(~int(task) << 3 | 6) for task in tasks}

    before = nanoseconds()
    work()
    spent = [after - before.get(task, 0) for task, after in nanoseconds().items()]
    return sum(each > max(spent) / 20 for each in spent)


@cpu_only
def test_set_num_threads_is_followed_with_the_threads_of_pytorch():
    function, x = compiled(lambda x: x @ x), torch.randn(1024, 1024)
    previous = torch.get_num_threads()
    try:
        results = []
        for count in (1, 2):
            torch.set_num_threads(count)
            x.exp()
            results.append(function(x))
            threads = len(os.listdir("/proc/self/task"))
            assert busy_threads(lambda: [function(x) for _ in range(5)]) == count
            assert len(os.listdir("/proc/self/task")) == threads
        assert torch.equal(*results)
    finally:
        torch.set_num_threads(previous)


@cpu_only
def test_python_runs_in_other_threads_during_a_call():
    ours = compiled(lambda x, out: out.copy_(x.lgamma().abs() + 1))
    x, out = torch.rand(1 << 22), torch.zeros(1 << 22)
    ours(x, out)
    out.zero_()
    ends = out.numpy()
    worker = threading.Thread(target=ours, args=(x, out))
    worker.start()
    half_written = False
    while worker.is_alive():
        half_written |= (ends[0] == 0) != (ends[-1] == 0)
    assert half_written


def test_threads_share_one_compiled_function():
    function = compiled(lambda x: (x @ x).tanh().sum(0))
    inputs = torch.randn(4, 64, 64).unbind()
    expected = [function(x) for x in inputs]
    right = []

    def call(x, want):
        use_device()  # a thread has its own default, which Dynamo guards
        right.extend(torch.equal(function(x), want) for _ in range(50))

    workers = [threading.Thread(target=call, args=pair) for pair in zip(inputs, expected, strict=True)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert right == [True] * 200


def test_another_device_is_refused_by_name():
    with pytest.raises(RuntimeError, match="CPU and CUDA only, but an input is on the device 'meta'"):
        compiled(lambda x: x + 1)(torch.ones(3, device="meta"))
    with pytest.raises(RuntimeError, match=r"the result of to \(test_backend.py:\d+\) is on the device 'meta'"):
        compiled(lambda x: x.to("meta") + 1)(torch.ones(3))


@pytest.mark.parametrize(
    "settings",
    [{"mode": "reduce-overhead"}, {"mode": "max-autotune"}, {"options": {"max_autotune": True, "freezing": True}}],
)
def test_modes_and_options_of_inductor_are_accepted(settings):
    assert torch.compile(lambda x: x + 1, backend="hagane", **settings)(torch.ones(1)) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"options": {"freeze": True}},
            "unknown option 'freeze'; the options are cuda_graphs, dump, fallback, freezing, max_autotune, ",
        ),
        ({"options": {"freezing": "yes"}}, "'freezing' takes a bool, not 'yes'"),
        ({"mode": "fast"}, "unknown mode 'fast'; the modes are default, "),
    ],
)
def test_a_wrong_setting_is_an_error_that_lists_the_right_ones(settings, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: x + 1, backend="hagane", **settings)(torch.ones(1))


def test_dump_writes_each_stage(tmp_path):
    compiled(lambda x: x.exp().sum(), dump=tmp_path)(leaf(5)).backward()
    names = " ".join(path.name for path in tmp_path.rglob("*"))
    for stage in ("aten-joint", "joint.hir", "kernels", "host-forward", "host-backward", "report.html"):
        assert stage in names


def test_verify_finds_no_fault_in_training():
    layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0.0, batch_first=True)
    check(layer, leaf(2, 5, 16), ours=compiled(layer, verify=True))


@torch.no_grad()
def test_weights_changed_in_any_way_are_seen():
    model, x = two_layers().eval(), torch.randn(3, 8)
    ours = compiled(model)
    for change in [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.data.add_(1),
        lambda: torch.from_dlpack(model[0].bias.detach()).fill_(3),
        lambda: model[1].running_var.add_(1),
        lambda: setattr(model[3].weight, "data", torch.randn(4, 16)),
        lambda: setattr(model[3].weight, "data", torch.randn(16, 4).t()),
        lambda: setattr(model[3], "bias", nn.Parameter(torch.randn(4))),
        lambda: model.load_state_dict(two_layers().state_dict()),
    ]:
        change()
        check(model, x, ours=ours)


@torch.no_grad()
def test_freezing_gives_each_instance_of_a_module_its_own_weights():
    models, x = [two_layers().eval() for _ in range(3)], torch.randn(3, 8)
    for model in models * 2:
        check(model, x, ours=compiled(model, freezing=True))
    (graph,) = graphs()
    assert graph.programs == 2


@torch.no_grad()
def test_freezing_folds_weights_once_and_again_after_they_are_loaded():
    model, x = two_layers().eval(), torch.randn(3, 8)
    ours = compiled(model, freezing=True)
    first = ours(x)
    torch.testing.assert_close(first, model(x))
    model[1].running_var.data.add_(1)
    assert torch.equal(ours(x), first)
    model.load_state_dict(two_layers().state_dict())
    check(model, x, ours=ours)


@pytest.mark.parametrize("how", ["plain", "fused", "compiled"])
def test_freezing_follows_the_steps_of_an_optimizer(how):
    model, x = two_layers().eval(), torch.randn(3, 8)
    ours, optimizer = compiled(model, freezing=True), torch.optim.SGD(model.parameters(), lr=0.1, fused=how == "fused")
    step = torch.compile(optimizer.step, backend="hagane") if how == "compiled" else optimizer.step
    for _ in range(2):
        with torch.no_grad():
            check(model, x, ours=ours)
        model(x).sum().backward()
        step()


@torch.no_grad()
@pytest.mark.parametrize("dynamic", [False, True])
def test_freezing_rewrites_convolutions_norms_and_linear_layers(dynamic):
    def stage(inputs, outputs, **settings):
        norm = nn.BatchNorm2d(outputs)
        for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            statistic.uniform_(0.5, 1.5)
        return [nn.Conv2d(inputs, outputs, 3, padding=1, **settings), norm, nn.ReLU()]

    stages = [*stage(3, 64), *stage(64, 96), *stage(96, 96, groups=96, stride=3), *stage(96, 256), *stage(256, 256)]
    model, x = nn.Sequential(*stages, nn.Flatten(), nn.Linear(256 * 5 * 6, 100)).eval(), torch.randn(2, 3, 14, 17)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    check(model, x, ours=compiled(model, freezing=True))


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(128, width) for width in (1, 10, 128, 144, 160, 211))
        self.batched = nn.Parameter(torch.randn(2, 128, 48) / 8)
        self.grouped = nn.Conv1d(128, 64, 3, padding=1, groups=2)
        self.transposed = nn.ConvTranspose1d(128, 24, 3, stride=2)

    def forward(self, x):
        return [layer(x) for layer in self.linears], x @ self.batched, self.grouped(x.mT), self.transposed(x.mT)


@torch.no_grad()
@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.float32), (70, torch.float64), (5, torch.bfloat16)])
def test_freezing_packs_weights_of_any_width(rows, dtype):
    model, x = Products().to(dtype), torch.randn(2, rows, 128, dtype=dtype)
    check(model, x, ours=compiled(model, freezing=True), tolerance=1e-2 if dtype == torch.bfloat16 else 1e-5)


@torch.no_grad()
def test_freezing_keeps_no_weights_alive():
    x = torch.randn(3, 8)
    function = compiled(lambda model, x: model(x), freezing=True)
    function(two_layers().eval(), x)
    for _ in range(10):  # ids come round again
        model = two_layers().eval()
        torch.testing.assert_close(function(model, x), model(x))
        weight = weakref.ref(model[0].weight)
        del model
        gc.collect(0)
        assert weight() is None


@torch.no_grad()
def test_freezing_leaves_alone_the_buffers_that_the_graph_writes():
    model, twin = two_layers(), two_layers()
    twin.load_state_dict(model.state_dict())
    ours = compiled(model, freezing=True)
    for x in torch.randn(2, 5, 8):
        torch.testing.assert_close(ours(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_explain_lists_graphs_kernels_and_compile_times():
    assert str(hagane.explain()) == "nothing has been compiled"
    compiled(lambda x: (x * 2).exp() + 1)(leaf(100)).sum().backward()
    assert [(graph.kind, graph.programs, graph.kernels) for graph in graphs()] == [
        ("forward", 1, 1),
        ("backward", 1, 1),
    ]
    assert all(graph.seconds > 0 for graph in graphs())
    assert "graph 0/0, forward: 1 program, 1 kernel" in str(hagane.explain())


@pytest.mark.parametrize("training", [False, True])
def test_an_op_that_we_lack_runs_in_pytorch_and_is_reported(training):
    ours = torch.compile(with_foreign_op, backend="hagane")
    check(with_foreign_op, torch.randn(9, requires_grad=training), ours=ours)
    assert [graph.programs for graph in graphs()] == [2] * (1 + training)
    assert {fallback.op for fallback in hagane.explain().fallbacks} == {"hagane_tests.triple.default"}
    assert "fallback hagane_tests.triple.default: it has no lowering (test_backend.py:" in str(hagane.explain())


def test_a_dtype_that_we_lack_runs_in_pytorch_and_is_reported():
    def function(z):
        return (z * z).abs() + 1

    check(function, torch.randn(5, dtype=torch.complex64), ours=torch.compile(function, backend="hagane"))
    assert "torch.complex64 is not supported" in str(hagane.explain())


def test_without_fallback_it_is_an_error():
    with pytest.raises(RuntimeError, match=r"cannot compile hagane_tests.triple.default.*'fallback' is False"):
        compiled(with_foreign_op)(torch.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.gather(1, i[None]),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.scatter(1, i[None], 1.0),
        lambda x, i: F.cross_entropy(x, i),
        lambda x, i: F.embedding_bag(i[None], x),
        lambda x, i: i // (i - 7),
    ],
)
def test_a_kernel_raises_what_eager_does(function):
    x, ours = torch.randn(2, 3), compiled(function)
    expected = error_in_eager(function, x, torch.tensor([0, 7]))
    with pytest.raises(expected, match=r"(index 7 is out of range|division by zero).*test_backend.py:\d+"):
        finish(ours(x, torch.tensor([0, 7])))
    check(function, x, torch.tensor([0, 1]), ours=ours)


def test_a_failed_call_leaves_its_inputs_unwritten():
    function, weights = compiled(lambda w, i: w.sub_(w[i].sum())), torch.ones(4)
    with pytest.raises(IndexError):
        finish(function(weights, torch.tensor([9])))
    assert torch.equal(weights, torch.ones(4))

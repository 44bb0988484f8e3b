"""Kinds of input on which tensor compilers have been silently wrong. Eager PyTorch gives the right answer.

Each case builds (function, inputs) afresh: copying the inputs would lose the strides and overlaps under test.
"""

import torch
from tests.python.device import DEVICE

CASES = {}
F = torch.nn.functional
INF = float("inf")
NAN = float("nan")


def case(build):
    CASES[build.__name__] = build
    return build


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(DEVICE)


def whole(seed, low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(
        DEVICE, dtype
    )


def cycle(values, n=37, dtype=torch.float32):
    return torch.tensor([values[i % len(values)] for i in range(n)], dtype=dtype)


@case
def nan_survives_max():
    """A NaN in the first, a middle or the last lane reaches every min, max, clamp and relu result."""
    x = noise(1, 4, 37)
    x[0, 0] = x[1, 18] = x[2, 36] = NAN
    y = noise(2, 4, 37)

    def fn(x, y):
        return (
            x.amax(1),
            x.amin(0),
            torch.maximum(x, y),
            torch.maximum(y, x),
            torch.minimum(y, x),
            x.clamp(-0.25, 0.75),
            x.relu(),
            F.max_pool1d(x[None], 3, 2),
            torch.fmax(x, y),
        )

    return fn, (x, y)


@case
def arg_reductions_pick_first_nan():
    """argmax and argmin give the first NaN, even after an infinity, and 0 for a constant row."""
    x = noise(3, 5, 43)
    x[0, 2], x[0, 29], x[0, 41] = INF, NAN, NAN
    x[1, 5], x[1, 42] = -INF, NAN
    x[2] = NAN
    x[3] = -INF
    return (lambda x: ((x * 3).argmax(1), (x * 3).argmin(1), *x.max(1), x.argmin(0))), (x,)


@case
def integer_division_signs():
    """Floor, trunc, remainder and fmod keep their own sign rules, exactly, also beyond 2**53."""
    a = cycle([-23, 23, -1, 0, -40, 2**58 + 11, -(2**58) - 11], 35, torch.int64)
    b = cycle([5, -5, 8, -8, 13], 35, torch.int64)

    def fn(a, b, k):
        return a // b, a % b, torch.fmod(a, b), torch.div(a, b, rounding_mode="trunc"), a // 8, a % -8, a // k

    return fn, (a, b, torch.tensor(-6))


@case
def float_floor_division_below_integer():
    """A float quotient that only rounds up to a whole number still floors to the one below."""
    step = cycle([0.3, 0.07, 1.1, -0.9, 0.013], 67)
    span = step * torch.arange(3, 70)
    return (lambda span, step: (span // step, span // 0.3)), (span, step)


@case
def most_negative_integer_does_not_trap():
    """The most negative integer wraps under floor division by -1, abs and negation; the process lives."""
    low = torch.iinfo(torch.int64).min
    a = cycle([17, low, -9, low + 1], 21, torch.int64)
    b = cycle([-1, -1, 4], 21, torch.int64)
    return (lambda a, b: (a // b, a.abs(), -a)), (a, b)


@case
def offsets_beyond_int32():
    """Addresses and index values past 2**31 stay exact (2 GiB of address space, three pages touched)."""
    rows = torch.empty_strided((3, 21), (2**30 + 64, 1), dtype=torch.uint8)
    rows.copy_(whole(7, 1, 200, 3, 21, dtype=torch.uint8))

    def fn(rows, table):
        far = torch.arange(61) * 190_000_003
        return rows.int() + 1, rows[2].sum(), rows.amax(0), table[far % 29], far // 1000

    return fn, (rows, noise(8, 29))


@case
def idle_lanes_stay_out_of_reductions():
    """Lanes past the end of a row never enter a reduction, whatever the element width or row length."""
    neg = whole(9, -120, -3, 3, 67, dtype=torch.int8)
    pos = whole(10, 9, 250, 3, 19, dtype=torch.uint8)
    x = noise(11, 3, 33).abs() * 0.1 + 0.9

    def fn(neg, pos, x):
        return (
            neg.amax(1),
            neg.argmax(1),
            pos.amin(1),
            pos.argmin(1),
            (pos > 0).all(1),
            (neg == 0).any(1),
            x.prod(1),
            x.exp().sum(1),
            x.reciprocal().sum(1),
            (-x).amax(1),
        )

    return fn, (neg, pos, x)


@case
def empty_tensors_give_identities():
    """Zero-size operands give the identity of each reduction, a zero matmul and a harmless concatenation."""

    def fn(hollow, w, x, legacy):
        return (
            hollow.sum(1),
            hollow.prod(1),
            hollow.mean(1),
            (hollow > 0).all(1),
            hollow @ w + 2,
            hollow.softmax(0),
            torch.cat([legacy, x, hollow], -1) * 2,
            x[:, 4:2].exp().sum(),
        )

    return fn, (torch.zeros(3, 0), torch.zeros(0, 5), noise(12, 3, 6), torch.zeros(0))


@case
def inplace_update_reads_old_neighbours():
    """An in-place update built from a rolled, transposed or shifted self reads only the old values."""

    def fn(a, b, c):
        a.add_(a.roll(5, 0) * 2)
        b.copy_(b.t() - b.flip(1))
        c[3:] = c[:-3] + 1
        return a.sum() + b[0, 1] + c[-1]

    return fn, tuple(whole(14 + i, -9, 9, *s, dtype=torch.float32) for i, s in enumerate([(131,), (23, 23), (131,)]))


@case
def bit_view_sees_writes_in_order():
    """Reads and writes through views of another element size keep program order with the base."""

    def fn(x):
        octets = x.view(torch.uint8)
        before = octets ^ 21
        x[1::2] = -2.5
        octets[3] = 64
        return before.view(torch.int32), octets.int().sum(), x * 2

    return fn, (torch.arange(1, 19, dtype=torch.float32),)


@case
def overlapping_inputs_share_writes():
    """When two arguments overlap in memory, a write through one is seen through the other."""
    grid = whole(19, 1, 9, 6, 6, dtype=torch.float32)

    def fn(band, column):
        early = column * 1.5
        band.sub_(10)
        column.neg_()
        return early, band.sum(1), column + 0.25

    return fn, (grid[1:4], grid[:, 2])


@case
def results_own_their_storage():
    """No-op results and equal results are separate tensors: changing one after a branch changes no other."""

    def fn(x):
        same, first, second = x.sub(0.0), x.abs(), x.abs()
        if first.sum() > 0:
            same.fill_(7.0)
            first.neg_()
        return same, first, second

    return fn, (noise(20, 21),)


@case
def earlier_results_outlive_later_calls():
    """Results kept from earlier calls of a step, and fed back in, are not overwritten by later calls."""

    def step(window, row):
        return torch.cat([row[None] * 2, window[:-1] + 1])

    def fn(window, rows):
        history = []
        for i in range(5):
            if rows[i].abs().sum() > 0:
                window = step(window, rows[i])
                history.append(window)
        return tuple(history)

    return fn, (noise(21, 4, 19), noise(22, 5, 19))


@case
def scalar_arguments_are_not_frozen():
    """A Python float that changes between calls of a step is used afresh each time, also as an op setting."""

    def step(x, k):
        return F.leaky_relu(x * k, k / 4) + F.layer_norm(x, (11,), eps=k * k) + x.clamp(min=-k)

    def scale(x, k):
        return x * k + k

    def fn(x, schedule):
        out = []
        for i in range(5):
            if schedule[i] > 0:
                out.append(step(x, float(schedule[i])))
                out.append(scale(x, float(schedule[i])))
        return tuple(out)

    return fn, (noise(23, 3, 11), torch.tensor([0.25, 1.5, 3.0, 1.0, 0.25]))


@case
def lengths_zero_and_one_after_longer_ones():
    """A step that saw several lengths is still right at length one (broadcast) and length zero."""

    def step(part, tag):
        return (part * tag).sum(0), part - part.mean(0), part[-3:].cumsum(0)

    def fn(x, tags, lengths):
        out = []
        for i in range(8):
            if lengths[i, 0] >= 0:
                out.extend(step(x[: int(lengths[i, 0])], tags[: int(lengths[i, 1])]))
        return tuple(out)

    lengths = torch.tensor([[6, 6], [19, 19], [11, 11], [19, 1], [7, 1], [1, 1], [0, 0], [2, 2]])
    return fn, (noise(24, 19, 5), noise(25, 19, 1), lengths)


@case
def backward_reuses_forward_randomness():
    """Backward uses the dropout mask that forward drew, so output and gradient do not depend on the draw."""

    def fn(x, eye):
        gain = F.dropout(torch.ones_like(x), 0.5, True) + 1
        return x * gain / (gain @ eye)

    return fn, (whole(26, 1, 9, 9, 24, dtype=torch.float32).requires_grad_(), torch.eye(24))


@case
def variance_with_large_mean():
    """Variance stays accurate when the mean is thousands of times the spread, and is 0 for a constant row."""
    x = whole(27, -8, 9, 4, 2051, dtype=torch.float32) + 8192
    x[3] = 8191.0
    return (
        lambda x: (x.var(1), x[:3].std(), x[:3].var(0, correction=0), F.layer_norm(x[:3], (2051,)).square().mean(1))
    ), (x,)


@case
def long_sum_does_not_drift():
    """A float32 sum of sixteen million equal terms keeps its accuracy."""
    return (lambda row: (row.expand(16381, 1021).sum(), row.expand(16381, 1021).mean())), (torch.full((1021,), 0.7),)


@case
def explicit_narrowing_casts_round():
    """A cast to a narrower type and back rounds, overflows or truncates; it is never dropped."""
    x = cycle([1027.3, -517.77, 81234.5, 3.0e-9, 259.0, -6.6], 41)

    def fn(x):
        return (
            x - x.bfloat16().float(),
            x.half().float().isinf(),
            x.half().float() == 0,
            x - x.int().float(),
            x.bool().float(),
        )

    return fn, (x,)


@case
def bfloat16_rounds_before_comparison():
    """A bfloat16 intermediate is rounded before it is compared, so it still equals its own maximum."""
    big = cycle([512.0, 768.0, -1024.0], 45, torch.bfloat16)
    x = noise(28, 5, 45).bfloat16()

    def fn(big, x):
        y = x * 1.37 + 0.11
        return (big + 0.5) == big, (y == y.amax(1, keepdim=True)).any(1)

    return fn, (big, x)


@case
def fully_masked_rows():
    """A fully masked row gives zeros from fused attention, NaN from plain softmax and -inf from logsumexp."""
    allow = torch.ones(5, 37, dtype=torch.bool)
    allow[1] = False
    allow[3, :35] = False

    def fn(q, k, v, allow):
        scores = (q @ k.mT).masked_fill(~allow, -INF)
        return F.scaled_dot_product_attention(q, k, v, allow), scores.softmax(-1) @ v, scores.logsumexp(-1)

    return fn, (noise(29, 1, 2, 5, 8), noise(30, 1, 2, 37, 8), noise(31, 1, 2, 37, 8), allow)


@case
def attention_lookalikes_are_not_attention():
    """Graphs that resemble attention but differ in softmax axis, scale sign or extra users keep their meaning."""

    def fn(q, k, v):
        by_query = (q @ k.mT * 0.4).softmax(-2) @ v
        inverted = (q @ k.mT * -0.7).softmax(-1) @ v
        weights = (q @ k.mT / 3).softmax(-1)
        return by_query, inverted, weights @ v, weights

    return fn, (noise(33, 2, 3, 9, 9), noise(34, 2, 3, 9, 9), noise(35, 2, 3, 9, 9))


@case
def sign_of_zero_is_kept():
    """Adding zero, subtracting from zero, negating and rounding give the IEEE sign of zero."""

    def fn(x):
        forms = (x + 0.0, 0.0 - x, -x, x * 0.0, x * -0.0, x.trunc(), x.round(), x.abs())
        return torch.stack([torch.copysign(torch.ones_like(x), f) for f in forms]), torch.atan2(x * 0.0, -x.abs() - 1)

    return fn, (cycle([-0.0, 0.0, -0.3, 0.3, -4.0]),)


@case
def activations_saturate_cleanly():
    """Saturating activations and their gradients stay finite past exp's overflow; tanh reaches exactly 1."""
    x = cycle([-6000.0, -130.0, -47.0, -12.0, 0.5, 12.0, 47.0, 130.0, 6000.0], 41).requires_grad_()

    def fn(x):
        return (
            x.tanh(),
            x.sigmoid(),
            F.gelu(x, approximate="tanh"),
            F.silu(x),
            F.softplus(x),
            F.elu(x),
            F.logsigmoid(x),
            F.mish(x),
        )

    return fn, (x,)


@case
def relative_accuracy_near_zero():
    """Functions that vanish at zero keep relative accuracy for tiny arguments, in vector body and tail."""
    x = cycle([3e-6, -7e-9, 4e-12, -6e-5, 9e-21])
    return (
        lambda x: tuple(
            f(x) / x for f in (torch.tanh, torch.expm1, torch.log1p, torch.erf, torch.sinh, torch.asinh, F.elu)
        )
    ), (x,)


@case
def real_number_identities_do_not_apply():
    """x*0, x-x, x/x, x==x and inverse function pairs keep their NaN, overflow and underflow."""
    x = cycle([INF, NAN, 0.0, -3.0, 140.0, -140.0, 5e24])
    return (lambda x: (x * 0, x - x, x / x, x == x, x.exp().log(), (x * x).sqrt(), x.sqrt().square(), (x * 0).sum())), (
        x,
    )


@case
def float_arithmetic_keeps_its_order():
    """Float sums are not regrouped and equal products cancel exactly, with no one-sided fused multiply-add."""

    def fn(x, p, q, p2, q2):
        return (x + 12582912.0) - 12582912.0, x + (p - p2) * 3e12, p * q - q2 * p2

    p, q = noise(36, 37) * 9e3, noise(37, 37) * 7e3
    return fn, (noise(38, 37) * 5, p, q, p.clone(), q.clone())


@case
def scatter_counts_every_duplicate():
    """Accumulating scatters and gather gradients count each repeated index once, and nothing else."""
    slot = whole(39, 0, 3, 1031)
    rows = whole(40, -4, 5, 19, 1031, dtype=torch.float32)
    table = whole(41, 1, 5, 5, 19, dtype=torch.float32).requires_grad_()

    def fn(slot, rows, table):
        return (
            torch.zeros(5, 19).index_add(0, slot, rows.t() + 2),
            torch.zeros(5).index_put((slot,), rows[0] + 3, accumulate=True),
            torch.full((5,), 9.0).scatter_reduce(0, slot, rows[1] - 7, "amax", include_self=False),
            (table[slot - 5] * rows.t()).sum(0),
        )

    return fn, (slot, rows, table)


@case
def strides_and_offsets_match_eager():
    """Offset, gapped and channels-last inputs are read correctly and results keep eager's memory layout."""
    image = noise(43, 2, 5, 6, 3).permute(0, 3, 1, 2)
    gapped = noise(44, 9, 14)[2::3, 1::2]

    def fn(image, gapped):
        lifted = image.flip(2) + 1
        pooled = F.max_pool2d(image, 2)
        return (
            lifted,
            lifted.as_strided((7, 4), (9, 2), 5) * 2,
            pooled.permute(0, 2, 3, 1).view(-1),
            gapped.t().cos(),
            gapped[1] * 3,
        )

    return fn, (image, gapped)


@case
def overwritten_regions_get_no_gradient():
    """After partial overwrites and a sum, exactly the overwritten elements of the base get zero gradient."""

    def fn(base, patch):
        y = base.clone()
        y[:, 0:7:3] = patch
        y.diagonal(2).zero_()
        y[4] += base[1]
        return y.sum(1)

    return fn, (noise(46, 6, 11).requires_grad_(), noise(47, 6, 3).requires_grad_())


@case
def row_scratch_is_not_shared_between_rows():
    """Chained reductions over different axes of one strided intermediate each see their own row's values."""

    def fn(x):
        y = (x.transpose(1, 2) * 0.5).exp()
        centred = y - y.mean(2, keepdim=True)
        return centred / y.amax(1, keepdim=True), (centred * y.mean(2).unsqueeze(1)).mean(2)

    return fn, (noise(53, 3, 35, 35),)

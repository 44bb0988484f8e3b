"""Images taken apart into patches and put together again."""

from collections.abc import Sequence
from functools import partial

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Shape, Size, Value, inverse, product, row_major_strides


def shuffle_pixels(spreads: bool, call: Call, x: Value, factor: int) -> Value:
    """Between [c, factor, factor, h, w] and [c, h, factor, w, factor]."""
    *batch, channels, height, width = x.shape if spreads else call.shape
    stacked = (product(batch), channels // factor**2, factor, factor, height, width)
    order = [0, 1, 4, 2, 5, 3]
    if spreads:
        return x.reshape(stacked).permute(order).reshape(call.shape)
    return x.reshape([stacked[axis] for axis in order]).permute(inverse(order)).reshape(call.shape)


lowers(aten.pixel_shuffle)(partial(shuffle_pixels, True))
lowers(aten.pixel_unshuffle)(partial(shuffle_pixels, False))


@lowers(aten.channel_shuffle)
def channel_shuffle(_call: Call, x: Value, groups: Size) -> Value:
    batch, channels, *rest = x.shape
    return x.reshape([batch, groups, channels // groups, *rest]).transpose(1, 2).reshape(x.shape)


def windows(padded: Value, window: Shape, dilation: Shape, stride: Shape) -> Value:
    """[..., h, w] as [..., window rows, window columns, rows of windows, columns of windows]."""
    *outer, row, column = row_major_strides(padded.shape)
    settings = zip(padded.shape[-2:], window, dilation, stride, strict=True)
    counts = [(size - gap * (taps - 1) - 1) // step + 1 for size, taps, gap, step in settings]
    strides = (*outer, row * dilation[0], column * dilation[1], row * stride[0], column * stride[1])
    return padded.strided((*padded.shape[:-2], *window, *counts), strides)


def with_margins(image: Value, padding: Sequence[Size]) -> Value:
    return image.pad(-2, padding[0], padding[0]).pad(-1, padding[1], padding[1])


@lowers(aten.im2col)
def im2col(call: Call, x: Value, window: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Value:
    return windows(with_margins(x, padding), window, dilation, stride).reshape(call.shape)


@lowers(aten.col2im)
def col2im(call: Call, x: Value, sizes: Shape, window: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Value:
    height, width = (size + 2 * margin for size, margin in zip(sizes, padding, strict=True))
    places = windows(call.builder.iota([height * width], 0).reshape([height, width]), window, dilation, stride)
    planes = product(call.shape[:-2])
    canvas = call.builder.full([planes, height * width], 0, x.dtype)
    canvas = canvas.scatter([1], x.reshape([planes, places.count]), places.along(1, 2), accumulate=True)
    image = canvas.reshape([planes, height, width])
    return image.slice(1, padding[0], sizes[0]).slice(2, padding[1], sizes[1]).reshape(call.shape)

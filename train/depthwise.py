"""Quick gradients for depthwise convolutions on a CPU with AVX-512.

oneDNN has vector code for only some of them. A stride of 2, or a kernel wider than 3, takes a path
that is tens of times slower, and such layers are then most of a real-time network's step. The
same sums are written here as convolutions that it does run well.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

_WIDEST_QUICK_KERNEL = 3


def is_quicker_on(device: torch.device) -> bool:
    """With AVX2 alone, PyTorch's own gradients are as quick."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _input_gradient(gradient: Tensor, images: Tensor, weight: Tensor, stride: int) -> Tensor:
    """The output's gradient, spread out to the input's size, through the kernel turned round."""
    if stride > 1:
        spread = torch.zeros_like(images)
        spread[..., ::stride, ::stride] = gradient
        gradient = spread
    return F.conv2d(gradient, weight.flip(2, 3), padding=weight.shape[3] // 2, groups=len(weight))


def _weight_gradient(gradient: Tensor, images: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A few of the kernel's columns at a time, each from the images shifted sideways."""
    channels, _, side, _ = weight.shape
    reach, columns = side // 2, []
    for first in range(0, side, _WIDEST_QUICK_KERNEL):
        width = min(_WIDEST_QUICK_KERNEL, side - first)
        if width == side:
            shifted, padding = images, (reach, reach)
        else:
            shifted = F.pad(images, (reach - first, first + width - 1 - reach))
            padding = reach, 0
        shape = (channels, 1, side, width)
        columns.append(conv2d_weight(shifted, shape, gradient, stride, padding, groups=channels))
    return torch.cat(columns, 3)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.stride = stride
        return F.conv2d(images, weight, None, stride, weight.shape[3] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        images, weight = ctx.saved_tensors
        arguments = gradient, images, weight, ctx.stride
        return _input_gradient(*arguments), _weight_gradient(*arguments), None


def _is_slow(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> bool:
    side = weight.shape[3]
    return (
        weight.shape == (groups, 1, side, side)
        and side % 2 == 1
        and (padding, dilation) == ((side // 2, side // 2), (1, 1))
        and (stride == (2, 2) or (stride == (1, 1) and side > _WIDEST_QUICK_KERNEL))
        and images.ndim == 4
        and min(images.shape[2:]) > side // 2
        and bias is None
    )


class QuickDepthwise(TorchFunctionMode):
    """Inside it, those layers of any network get the quick gradients."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # `nn.Conv2d` gives all seven arguments by position.
        if func is not F.conv2d or len(args) < 7 or not _is_slow(*args):
            return func(*args, **kwargs or {})
        images, weight, _, stride, *_ = args
        if torch.is_autocast_enabled("cpu"):
            images, weight = (x.to(torch.get_autocast_dtype("cpu")) for x in (images, weight))
        return _Depthwise.apply(images, weight, stride[0])

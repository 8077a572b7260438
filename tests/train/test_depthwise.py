import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from adventrt.train.depthwise import QuickDepthwise


def gradients(layer, images):
    output = layer(images)
    pattern = torch.arange(output.numel()).view_as(output).sin()
    return output, torch.autograd.grad((output * pattern).sum(), (images, layer.weight))


@given(
    side=st.integers(1, 9),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    shape=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    channels=st.integers(1, 5),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_its_gradients_are_pytorch_s(side, stride, dilation, shape, channels, layout):
    torch.manual_seed(0)
    padding = side // 2 * dilation
    layer = nn.Conv2d(channels, channels, side, stride, padding, dilation, channels, bias=False)
    images = torch.randn(2, channels, *shape).contiguous(memory_format=layout).requires_grad_()
    with QuickDepthwise():
        found = gradients(layer, images)
    torch.testing.assert_close(found, gradients(layer, images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1)])
def test_it_takes_over_the_slow_layers_also_in_bf16(side, stride):
    torch.manual_seed(0)
    layer = nn.Conv2d(16, 16, side, stride, side // 2, groups=16, bias=False)
    images = torch.randn(2, 16, 9, 10, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), QuickDepthwise():
        output, found = gradients(layer, images)
    assert output.dtype == torch.bfloat16 and "Depthwise" in output.grad_fn.name()
    torch.testing.assert_close(found, gradients(layer, images)[1], atol=0.15, rtol=0.02)

"""A convolution, its bias, a shortcut and the ReLU after them as one cuDNN kernel."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten
_RELUS, _ADDS = (aten.relu.default, aten.relu_.default), (aten.add.Tensor, aten.add_.Tensor)


def _feeds_only_one(node: Any, *targets: object) -> bool:
    return isinstance(node, Node) and node.target in targets and len(node.users) == 1


def _is_shortcut(add: Node) -> bool:
    shapes = [x.meta["val"].shape if isinstance(x, Node) else None for x in add.args]
    return not add.kwargs and shapes == [add.meta["val"].shape] * 2


def fuse_convolutions(module: GraphModule) -> None:
    """PyTorch would pass over each result three more times, which takes as long as making it."""
    graph = module.graph
    for relu in [node for node in graph.nodes if node.target in _RELUS]:
        replaced, (conv,), shortcut = [relu], relu.args, None
        if _feeds_only_one(conv, *_ADDS) and _is_shortcut(conv):
            replaced.append(conv)
            conv, shortcut = conv.args
        if not _feeds_only_one(conv, aten.conv2d.default):
            continue
        given = conv.normalized_arguments(module, normalize_to_only_use_kwargs=True).kwargs
        if given["groups"] > 1:
            continue
        x, weight, *rest = given.values()
        with graph.inserting_before(relu):
            if shortcut is None:
                fused = graph.call_function(torch.cudnn_convolution_relu, (x, weight, *rest))
            else:
                arguments = (x, weight, shortcut, 1, *rest)
                fused = graph.call_function(torch.cudnn_convolution_add_relu, arguments)
        fused.meta = relu.meta
        relu.replace_all_uses_with(fused)
        for node in (*replaced, conv):
            graph.erase_node(node)
    module.recompile()

"""A network as a PyTorch module."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.limits import MAX_TORCH_WEIGHTS
from reluc_exporters.forms import dense_size, is_scalar, require_relu

if TYPE_CHECKING:
    from torch import nn


def to_module(net: Compiled) -> "nn.Module":
    """The network with fixed weights; with one input and one output, a drop-in activation."""
    if find_spec("torch") is None:
        raise RelucError(
            "a torch module needs PyTorch; install it with: pip install 'reluc[torch]'"
        )
    require_relu(net.graph)
    if (size := dense_size(net.graph)) > MAX_TORCH_WEIGHTS:
        raise RelucError(
            f"the dense layers would hold {size:,} weights, and the limit for a torch module is "
            f"{MAX_TORCH_WEIGHTS:,}; use the compact topology, or fewer pieces"
        )
    from reluc_exporters.torch_module import ReluActivation, ReluNetwork

    return ReluActivation(net) if is_scalar(net.graph) else ReluNetwork(net)

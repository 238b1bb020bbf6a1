"""A network as a PyTorch module."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_exporters.forms import require_relu

if TYPE_CHECKING:
    from torch import nn


def to_module(net: Compiled) -> "nn.Module":
    """The network with fixed weights; with one input and one output, a drop-in activation."""
    if find_spec("torch") is None:
        raise RelucError(
            "a torch module needs PyTorch; install it with: pip install 'reluc[torch]'"
        )
    require_relu(net.graph)
    from reluc_exporters.torch_module import ReluNetwork

    return ReluNetwork(net)

"""Compile functions to small ReLU networks with an error bound you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reluc import passes
    from reluc.compiling import approximate, compile
    from reluc.compressing import compress
    from reluc.inspecting import inspect
    from reluc.loading import from_layers, load
    from reluc.network import Network
    from reluc.rewriting import rewrite
    from reluc.sweeping import sweep
    from reluc.targets import read_table
    from reluc.verifying import verify
    from reluc_core.errors import CheckFailed, RelucError
    from reluc_core.fit.result import Fit
    from reluc_core.ir.graph import Graph, Layer

__version__ = "0.1.0"

__all__ = [
    "CheckFailed",
    "Fit",
    "Graph",
    "Layer",
    "Network",
    "RelucError",
    "approximate",
    "compile",
    "compress",
    "from_layers",
    "inspect",
    "load",
    "passes",
    "read_table",
    "rewrite",
    "sweep",
    "verify",
]

# Each name loads on first use, so that a command pays only for the libraries it needs.
_HOMES = {
    "CheckFailed": "reluc_core.errors",
    "Fit": "reluc_core.fit.result",
    "Graph": "reluc_core.ir.graph",
    "Layer": "reluc_core.ir.graph",
    "Network": "reluc.network",
    "RelucError": "reluc_core.errors",
    "approximate": "reluc.compiling",
    "compile": "reluc.compiling",
    "compress": "reluc.compressing",
    "from_layers": "reluc.loading",
    "inspect": "reluc.inspecting",
    "load": "reluc.loading",
    "read_table": "reluc.targets",
    "rewrite": "reluc.rewriting",
    "sweep": "reluc.sweeping",
    "verify": "reluc.verifying",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "passes":
            return import_module("reluc.passes")
        if name not in _HOMES:
            raise AttributeError(f"module 'reluc' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

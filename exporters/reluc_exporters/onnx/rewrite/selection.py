"""Which activations the user wants replaced, named by operator or by what they compute."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.targets.expr import Expr, X, call
from reluc_core.targets.values import evaluate_expr

ACTIVATIONS = (
    *("gelu", "gelu_tanh", "silu", "mish", "sigmoid", "tanh", "softplus", "softsign"),
    *("logsigmoid", "elu", "selu", "hardsigmoid", "hardswish"),
)

# Other names that select an activation.
_ALIASES = {"gelu": ("biasgelu",), "gelu_tanh": ("gelu", "fastgelu"), "silu": ("swish",)}
_PROBES = np.array([-40, -20, *np.linspace(-6.1, 6.1, 40), 20, 40])
_WEIGHTS = np.minimum(1, 6 / np.abs(_PROBES))
# Constants rounded to float16 move an activation by up to this much. The nearest match wins.
_LIKENESS = 4e-3


@dataclass(frozen=True)
class Selection:
    """Names are in lower case."""

    keep: frozenset[str] = frozenset()
    only: frozenset[str] = frozenset()
    clip: bool = False

    @property
    def by_meaning(self) -> bool:
        """Whether a name may stand for a subgraph with no operator of that name."""
        return any(names_of(name) & (self.keep | self.only) for name in ACTIVATIONS)

    @property
    def lowers_clip(self) -> bool:
        return self.clip or "clip" in self.only

    def objection(self, names: Iterable[str]) -> str | None:
        """Why something that goes by these names has to stay, if it has to."""
        if not (self.keep or self.only):
            return None
        known = set().union(*map(names_of, names))
        if known & self.keep:
            return "kept on request"
        if self.only and not known & self.only and not (self.clip and "clip" in known):
            return "not among those asked for"
        return None


def names_of(name: str) -> set[str]:
    """The words that select an operator or an activation."""
    word = name.rpartition(":")[2].lower()
    return {word, *_ALIASES.get(word, ())}


@lru_cache(maxsize=4096)
def activation_name(expr: Expr) -> str | None:
    """The well-known activation that the expression looks like. Nothing is proved by this."""
    if expr.op in ACTIVATIONS and expr.args == (X,):
        return expr.op
    with np.errstate(all="ignore"):
        gaps = _known_values() - evaluate_expr(expr, {"x": _PROBES})
        distances = np.abs(_WEIGHTS * gaps).max(axis=1)
    return ACTIVATIONS[distances.argmin()] if distances.min() <= _LIKENESS else None


@lru_cache(maxsize=1)
def _known_values() -> Floats:
    return np.array([evaluate_expr(call(name, X), {"x": _PROBES}) for name in ACTIVATIONS])

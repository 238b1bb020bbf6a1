"""The one entry to the lecture's constructions."""

from collections.abc import Sequence

from reluc_core.compiled import Compiled
from reluc_core.compose.inputs import check_ends, check_inputs
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.progress import task
from reluc_core.targets.expr import Expr
from reluc_core.topologies.teaching.barron import barron
from reluc_core.topologies.teaching.bumps import bumps
from reluc_core.topologies.teaching.lesson import Lesson, Source
from reluc_core.topologies.teaching.resnet import resnet

_UNUSED = {"bumps": ("seed",), "barron": ("lipschitz", "pieces"), "resnet": ("lipschitz", "seed")}


def compile_teaching(
    topology: str,
    target: Source,
    variables: Sequence[str],
    box: Box,
    *,
    label: str,
    tol: float | None = None,
    pieces: int | None = None,
    neurons: int | None = None,
    dtype: str = "float32",
    lipschitz: float | None = None,
    seed: int | None = None,
) -> Compiled:
    """Build `bumps`, `barron` or `resnet`. `tol` is in the norm of the construction's own bound."""
    given = {"lipschitz": lipschitz, "seed": seed, "pieces": pieces}
    for name in _UNUSED[topology]:
        if given[name] is not None:
            raise RelucError(f"{name}={given[name]} does not apply to {topology}; drop it")
    if isinstance(target, Expr):
        check_inputs(target, variables)
    check_ends(variables, box, dtype)
    lesson = Lesson(topology, target, tuple(variables), box, label, dtype, tol, pieces, neurons)
    with task(f"building {topology}"):
        if topology == "bumps":
            return bumps(lesson, lipschitz)
        return barron(lesson, seed or 0) if topology == "barron" else resnet(lesson)

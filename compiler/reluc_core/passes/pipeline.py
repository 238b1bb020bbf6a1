"""Running passes in order, checking the graph after each."""

from collections.abc import Callable, Iterable
from functools import partial

from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.check import check_well_formed, find_flaw
from reluc_core.ir.graph import Graph
from reluc_core.passes.edit import admit
from reluc_core.passes.fold import fold as fold
from reluc_core.passes.fold import fuse as fuse
from reluc_core.passes.merge import merge as merge
from reluc_core.passes.prune import prune as prune
from reluc_core.passes.schedule import schedule as schedule
from reluc_core.passes.stabilize import cancels_far_out
from reluc_core.passes.stabilize import stabilize as stabilize
from reluc_core.progress import task

Pass = Callable[[Graph], Graph]
Steps = tuple[tuple[str, int], ...]
"""The name of each pass that ran, and the neurons that it left."""

_BUILT_IN = (fuse, fold, merge, prune, stabilize, schedule)


def optimizing_passes(
    width: int | None = None, *, dtype: str = "float64", relative: bool = False
) -> tuple[Pass, ...]:
    """The passes that turn one of the paper's networks into a small, stable chain."""
    return (
        fuse,
        fold,
        merge,
        prune,
        partial(stabilize, dtype=dtype, relative=relative, narrow=width is not None),
        partial(schedule, width=width),
    )


def run_passes(graph: Graph, passes: Iterable[Pass]) -> tuple[Graph, Steps]:
    """Run each pass on the result of the one before."""
    admit(graph, None)
    if not isinstance(passes, Iterable) or isinstance(passes, str):
        raise RelucError(f"passes is {passes!r}, but it must be a list of functions")
    steps = []
    for run in passes:
        name = getattr(_unwrapped(run), "__name__", type(run).__name__)
        if not callable(run):
            raise RelucError(f"the pass {run!r} is not a function from a Graph to a Graph")
        with task(f"running {name}"):
            result = run(graph)
        if result is not graph:
            graph = _checked(result, graph, name, _unwrapped(run) in _BUILT_IN)
        steps.append((name, graph.neurons))
    return graph, tuple(steps)


def _unwrapped(run: object) -> object:
    return run.func if isinstance(run, partial) else run


def _checked(result: object, before: Graph, name: str, built_in: bool) -> Graph:
    if not isinstance(result, Graph):
        raise RelucError(
            f"the pass {name} returned {type(result).__name__}; it must return a Graph"
        )
    if built_in:
        return check_well_formed(result, after=name)
    if flaw := find_flaw(result):
        raise RelucError(f"the pass {name} left {flaw}; a pass must return a well-formed graph")
    if (result.inputs, result.outputs) != (before.inputs, before.outputs):
        raise RelucError(
            f"the pass {name} turned {before.inputs} inputs and {before.outputs} outputs into "
            f"{result.inputs} and {result.outputs}; a pass must keep both"
        )
    return result


def simplify(graph: Graph, box: Box | None = None) -> tuple[Graph, Steps]:
    """The exact passes, for as long as they make the graph smaller.

    A plain chain, or what would be one without its linear layers, comes back as a plain chain.
    """
    box = admit(graph, box)
    steps: Steps = ()
    while (smaller := _smallest(graph, box))[0] is not graph:
        graph, steps = smaller[0], steps + smaller[1]
    return graph, steps


def _smallest(graph: Graph, box: Box) -> tuple[Graph, Steps]:
    """Merging and folding make skip edges that a chain must carry again, so try stopping short."""
    results: list[tuple[Graph, Steps]] = [(graph, ())]
    reduced, steps = results[0]
    chained = fuse(graph).is_chain
    for passes in ((fuse, prune), (merge, prune), (fold, merge, prune)):
        before = reduced
        reduced, steps = _repeated(reduced, steps, [partial(run, box=box) for run in passes])
        if reduced is not before:
            last: list[Pass] = [stabilize] if cancels_far_out(reduced, box[0]) else []
            last += [partial(schedule, box=box)] if chained else []
            finished, more = run_passes(reduced, last)
            results.append((finished, steps + more))
    return min(results, key=lambda result: (result[0].neurons, len(result[0].bias)))


def _repeated(graph: Graph, steps: Steps, passes: list[Pass]) -> tuple[Graph, Steps]:
    """Run the passes for as long as one removes a unit, and record those that do."""
    while True:
        start = graph
        for run in passes:
            result, step = run_passes(graph, [run])
            graph, steps = result, steps + step * (result is not graph)
        if graph is start:
            return graph, steps

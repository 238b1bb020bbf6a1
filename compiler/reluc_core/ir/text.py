"""A graph as short, stable text."""

from collections.abc import Callable

from reluc_core.ir.graph import Graph

_MOST_ITEMS = 6
_MOST_LAYERS = 24


def graph_text(graph: Graph) -> str:
    """One line a layer, as in `h1 = relu(1*x + 0, -1*x + 0)`; long lists lose their middle."""
    return "\n".join(_shortened(len(graph.sizes), lambda k: _line(graph, k), _MOST_LAYERS))


def sizes_text(graph: Graph) -> str:
    """The inputs and each layer's units, as in `1-64-64-1`."""
    sizes = (graph.inputs, *graph.sizes)
    return "-".join(_shortened(len(sizes), lambda k: str(sizes[k]), _MOST_LAYERS))


def _shortened(count: int, item: Callable[[int], str], most: int = _MOST_ITEMS) -> list[str]:
    if count <= most:
        return [item(k) for k in range(count)]
    return [*map(item, range(most - 2)), f"... {count - most + 1} more", item(count - 1)]


def _line(graph: Graph, k: int) -> str:
    first = graph.starts[k + 1] - graph.inputs
    units = ", ".join(_shortened(graph.sizes[k], lambda i: _sum(graph, first + i)))
    activation = graph.activations[k]
    if k == len(graph.sizes) - 1:
        return f"y = {units}"
    if isinstance(activation, str):
        return f"h{k + 1} = {activation}({units})"
    from reluc_core.targets.syntax import formula_text

    return f"h{k + 1} = [{formula_text(activation)}]({units})"


def _sum(graph: Graph, unit: int) -> str:
    start, stop = graph.weight.indptr[unit : unit + 2]

    def term(i: int) -> str:
        return f"{graph.weight.data[start + i]:g}*{_name(graph, graph.weight.indices[start + i])}"

    terms = [*_shortened(stop - start, term), f"{graph.bias[unit] + 0.0:g}"]
    return " + ".join(terms).replace("+ -", "- ")


def _name(graph: Graph, value: int) -> str:
    block = graph.block_of[value]
    if block == 0:
        return "x" if graph.inputs == 1 else f"x[{value}]"
    return f"h{block}[{value - graph.starts[block]}]"

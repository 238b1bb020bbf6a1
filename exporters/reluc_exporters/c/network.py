"""A network's `_one` and `_block` functions: written out if it is small, else as loops."""

from string import Template

import numpy as np

from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.ir.runs import run_of_each
from reluc_core.limits import MAX_C_STACK_BYTES
from reluc_exporters.c.text import Words, arrays, literals
from reluc_exporters.forms import relu_units, smaller_way, terms
from reluc_exporters.source import check_size, wrapped

# Written-out code is several times faster, but gcc takes a second over this many weights.
_MOST_WRITTEN_OUT = 1200
# Blocks shrink to keep the stack under this size, which small devices can still spare.
_USUAL_STACK_BYTES = 2**15

_WRITTEN_OUT = Template("""\
// A mask in place of a branch, which would stop gcc from vectorising. NaN passes through.
static inline $real ${name}_relu($real sum)
{
    union { $real real; $bits bits; } h = {sum};
    h.bits &= ($bits)0 - !(sum < 0);
    return h.real;
}

#ifdef __GNUC__
__attribute__((always_inline))
#endif
static inline void ${name}_one(const $real *x, $real *y)
{
$statements}

static inline void ${name}_block(const $real *x, $real *y)
{
    $real copy[$lanes * $inputs];
    for (size_t i = 0; i < $lanes * $inputs; i++)
        copy[i] = x[i];
    for (size_t i = 0; i < $lanes; i++)
        ${name}_one(copy + i * $inputs, y + i * $outputs);
}
""")

_LOOPS = Template("""\
// Unit u adds up the terms from starts[u] to starts[u + 1], each a weight times a slot's value.
// The inputs and then the units take the slots in turn, so a slot is reused once it is dead.
$arrays
$one
$block""")

_UNITS = Template("""\
static inline void ${name}_$role(const $real *x, $real *y)
{
    $real slots[$slots][$lanes];
    for (size_t j = 0; j < $inputs; j++)
        for (size_t i = 0; i < $lanes; i++)
            slots[j][i] = x[i * $inputs + j];
    for (size_t u = 0; u < $units; u++) {
        $real sum[$lanes];
        for (size_t i = 0; i < $lanes; i++)
            sum[i] = ${name}_biases[u];
        for (int32_t t = ${name}_starts[u]; t < ${name}_starts[u + 1]; t++) {
            // Without volatile, gcc -O3 merges turns of this loop and stops vectorising the next.
            const volatile int32_t source = ${name}_sources[t];
            const $real weight = ${name}_weights[t], *value = slots[source];
            for (size_t i = 0; i < $lanes; i++)
                sum[i] += weight * value[i];
        }
        $real *unit = slots[($inputs + u) % $slots];
        if (${name}_is_relu[u])
            for (size_t i = 0; i < $lanes; i++)
                unit[i] = sum[i] < 0 ? 0 : sum[i];
        else
            for (size_t i = 0; i < $lanes; i++)
                unit[i] = sum[i];
    }
    for (size_t j = 0; j < $outputs; j++)
        for (size_t i = 0; i < $lanes; i++)
            y[i * $outputs + j] = slots[($first_output + j) % $slots][i];
}
""")


def network(graph: Graph, dtype: str, words: Words, lanes: int) -> tuple[str, int]:
    """The code, and the inputs in one of its blocks: `lanes`, or fewer for a wide network."""
    if graph.weight.nnz + len(graph.bias) <= _MOST_WRITTEN_OUT:
        statements = _statements(graph, dtype, words)
        return _WRITTEN_OUT.substitute(words, statements=statements, lanes=lanes), lanes
    return _loops(graph, dtype, words, lanes)


def _statements(graph: Graph, dtype: str, words: Words) -> str:
    weight = terms(graph)
    factors, biases = literals(weight.data.astype(dtype)), literals(graph.bias.astype(dtype))
    values = [f"x[{j}]" for j in range(graph.inputs)]
    values += [f"h{k}_{j}" for k, size in enumerate(graph.sizes, 1) for j in range(size)]
    lines = []
    for unit, is_relu in enumerate(relu_units(graph)):
        row = range(*weight.indptr[unit : unit + 2])
        addends = [biases[unit], *(f"{factors[t]} * {values[weight.indices[t]]}" for t in row)]
        total = wrapped(addends, " + ", " " * 8).replace("+ -", "- ")
        value = f"{words['name']}_relu({total})" if is_relu else total
        lines.append(f"const {words['real']} {values[graph.inputs + unit]} = {value};")
    unread = np.setdiff1d(np.arange(graph.inputs, graph.starts[-2]), weight.indices)
    lines += [f"(void){values[value]};" for value in unread]
    lines += [f"y[{j}] = {value};" for j, value in enumerate(values[-graph.outputs :])]
    return "".join(f"    {line}\n" for line in lines)


def _loops(graph: Graph, dtype: str, words: Words, lanes: int) -> tuple[str, int]:
    weight, units = terms(graph), len(graph.bias)
    check_size(2 * weight.nnz + 3 * units)
    readers = graph.inputs + run_of_each(weight.indptr)
    slots = max(int((readers - weight.indices).max()), graph.inputs, graph.outputs)
    lane_bytes = slots * np.dtype(dtype).itemsize
    if lane_bytes > MAX_C_STACK_BYTES:
        raise RelucError(
            f"the C code would hold {slots:,} values on the stack, past its limit of "
            f"{MAX_C_STACK_BYTES // 2**20} MB; {smaller_way(graph)}"
        )
    while lanes > 1 and lanes * lane_bytes > _USUAL_STACK_BYTES:
        lanes //= 2
    constants = arrays(
        words,
        starts=weight.indptr,
        sources=weight.indices % slots,
        weights=weight.data.astype(dtype),
        biases=graph.bias.astype(dtype),
        is_relu=relu_units(graph).astype(int),
    )
    sizes = {**words, "slots": slots, "units": units, "first_output": graph.starts[-2]}
    one = _UNITS.substitute(sizes, role="one", lanes=1)
    block = _UNITS.substitute(sizes, role="block", lanes=lanes)
    return _LOOPS.substitute(arrays=constants, one=one, block=block), lanes

"""The table form's `_one` and `_block` functions."""

from string import Template

import numpy as np

from reluc_exporters.c.text import Words, arrays, literals
from reluc_exporters.lookup import Lookup
from reluc_exporters.source import check_size

_TABLE = Template("""\
// owners: for each cell of an even grid, a knot in or beside it.
// values and slopes: for each knot, the line to its left and then the line to its right.
$arrays
// NaN fails the first comparison, so it too finds a cell.
static inline $real ${name}_inside($real x)
{
    const $real above = x > $low ? x : $low;
    return above < $high ? above : $high;
}

#ifdef __GNUC__
__attribute__((always_inline))
#endif
static inline $real ${name}_line($real x, $real inside)
{
    int32_t k = ${name}_owners[(int32_t)(inside * $scale) + $shift];
$search    const $real knot = ${name}_knots[k];
    const int32_t line = 2 * k + (inside > knot);
    $real y = ${name}_values[line] + ${name}_slopes[line] * ($origin - knot);
$clip    return y;
}

static inline void ${name}_one(const $real *x, $real *y)
{
    *y = ${name}_line(*x, ${name}_inside(*x));
}

// In one loop, gcc would turn the comparisons into branches and not vectorise.
static inline void ${name}_block(const $real *x, $real *y)
{
    $real copy[$lanes], inside[$lanes];
    for (size_t i = 0; i < $lanes; i++) {
        copy[i] = x[i];
        inside[i] = ${name}_inside(x[i]);
    }
    for (size_t i = 0; i < $lanes; i++)
        y[i] = ${name}_line(copy[i], inside[i]);
}
""")


def table(lookup: Lookup, words: Words, lanes: int) -> str:
    def number(value: float) -> str:
        return literals(np.array([value], lookup.dtype))[0]

    check_size(lookup.size)
    search = (
        f"    k += {stride} * (inside > {words['name']}_knots[k + {stride}]);\n"
        for stride in lookup.strides
    )
    clip = (
        f"    y = y {beyond} {number(end)} ? {number(end)} : y;\n"
        for beyond, end in zip("<>", lookup.kept_range or (), strict=False)
        if np.isfinite(end)
    )
    return _TABLE.substitute(
        words,
        arrays=arrays(
            words,
            owners=lookup.owners,
            knots=lookup.padded_knots,
            values=lookup.values,
            slopes=lookup.slopes,
        ),
        low=number(lookup.low),
        high=number(lookup.high),
        scale=number(lookup.scale),
        shift=lookup.shift,
        search="".join(search),
        origin="(x == x ? inside : x)" if lookup.flat_tails else "x",
        clip="".join(clip),
        lanes=lanes,
    )

"""Turning lanes, the linear units that take a value past a layer, into neurons."""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from reluc_core.arrays import Floats, Mask
from reluc_core.domain import Box
from reluc_core.ir.evaluate import walk
from reluc_core.ir.graph import Graph
from reluc_core.ir.ranges import sum_ranges
from reluc_core.ir.runs import run_of_each
from reluc_core.passes.edit import Draft
from reluc_core.proof.probes import box_probes

# An offset costs precision in proportion to its size. One this many times larger than any sum
# seen on a few probes comes from a loose or far-off bound, and a second neuron is the better price.
_LARGEST_OFFSET, _PROBES = 1024, 32
# Offsets are rounded outwards to this many bits: every format holds them, and a lane's stays put.
_OFFSET_BITS = 8


def value_ranges(graph: Graph, box: Box) -> Floats:
    """`[2, values]` bounds on a ReLU graph's values; infinite where no use as an offset."""
    ranges = np.hstack([np.transpose(box), sum_ranges(graph, box)])
    relu = graph.has("relu")
    ranges[:, relu] = np.maximum(ranges[:, relu], 0)
    x = box_probes(box, "float64", _PROBES)
    seen = max(np.abs(x).max(), *(np.abs(sums).max() for _, _, sums, _ in walk(graph, x)))
    outwards = np.array([[-1.0], [1.0]])
    return np.where(outwards * ranges / _LARGEST_OFFSET > seen, outwards * np.inf, ranges)


def term_ranges(weights: Floats, ranges: Floats) -> Floats:
    """`[2, terms]` bounds on each weight times a value in the given range, widened to hold zero."""
    with np.errstate(over="ignore"):
        ends = weights * ranges
    return np.array([ends.min(axis=0, initial=0), ends.max(axis=0, initial=0)])


def neurons_to_carry(ranges: Floats) -> Floats:
    """One for a value that is bounded on either side, else two."""
    return np.where(np.isinf(ranges).all(axis=0), 2.0, 1.0)


def lift(draft: Draft, lanes: Mask, ranges: Floats) -> Graph:
    """Make each lane z, in the `[2, lanes]` ranges, pass through the ReLU of its layer unchanged.

    z = relu(z - low) + low, or high - relu(high - z), whichever offset is smaller; failing both,
    z = relu(z) - relu(-z).
    """
    units, columns = draft.rows.shape
    reach = _rounded_up(np.maximum(ranges * [[-1], [1]], 0))
    paired = np.flatnonzero(lanes)[np.isinf(reach).all(axis=0)]
    sign, offset = np.ones(columns), np.zeros(columns)
    sign[:units][lanes] = np.where(reach[1] < reach[0], -1, 1)
    offset[:units][lanes] = np.nan_to_num(reach.min(axis=0), posinf=0)

    # Each old column in terms of the new ones, which have the pairs' second neurons in front.
    old, extra = np.arange(columns), len(paired)
    entries = np.concatenate([sign, -sign * offset, -np.ones(extra)])
    places = np.concatenate([old + extra, np.full(columns, columns + extra - 1), np.arange(extra)])
    renamed = csr_array((entries, (np.concatenate([old, old, paired]), places)))
    lifted = csr_array((offset[:units], (old[:units], np.full(units, columns + extra - 1))))
    rows = csr_array(sparse.diags_array(sign[:units]) @ draft.rows @ renamed + lifted)
    rows = sparse.vstack([-rows[paired], rows], format="csr")
    layer_of = np.append(draft.layer_of[paired], draft.layer_of)

    # Past the first layer no value is negative, so each neuron of a pair can take just the terms
    # of its own sign. Otherwise bounds on the pair's rounding would double at every layer.
    in_pair = np.isin(np.arange(len(layer_of)), np.append(np.arange(extra), extra + paired))
    rows.data[(in_pair & (layer_of > 0))[run_of_each(rows.indptr)] & (rows.data < 0)] = 0
    return Draft(rows, layer_of, draft.activations).graph()


def _rounded_up(sizes: Floats) -> Floats:
    fraction, exponent = np.frexp(sizes)
    with np.errstate(over="ignore"):
        result: Floats = np.ldexp(np.ceil(fraction * 2**_OFFSET_BITS), exponent - _OFFSET_BITS)
    return result

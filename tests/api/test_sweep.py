import csv
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest

import reluc

OPTIONS = {"pieces": [4, 16], "topologies": ["compact", "shallow"], "dtype": "float64"}


def untimed(rows):
    return [replace(row, nanoseconds=0) for row in rows]


def test_a_parabola_meets_its_closed_forms(tmp_path):
    result = reluc.sweep("x^2", (0, 1), pieces=[4, 16], dtype="float64")
    assert len(result) == 10 and not result.skipped
    for row in result:
        best = 1 / (8 * row.pieces**2)
        for value in (row.error, row.theorem_2_lower, row.theorem_2_upper, row.uniform_error / 2):
            assert value == pytest.approx(best, rel=1e-3)
        assert row.nanoseconds > 0
    result.save(tmp_path / "rows.csv")
    result.plot(tmp_path / "rows.png")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [float(row["error"]) for row in rows] == [row.error for row in result]
    assert (tmp_path / "rows.png").read_bytes().startswith(b"\x89PNG")


def test_a_topology_that_cannot_hold_the_fit_is_skipped_with_its_reason():
    result = reluc.sweep("tanh", pieces=[9], topologies=["compact", "sawtooth", "shallow"])
    assert [row.topology for row in result] == ["compact"]
    assert set(result.skipped) == {"sawtooth", "shallow"}
    with pytest.raises(reluc.RelucError, match="quadratic"):
        reluc.sweep("tanh", pieces=[9], topologies=["sawtooth"])


def test_a_process_pool_gives_the_same_rows_even_for_a_lambda():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rows = reluc.sweep(lambda x: x**3, (0, 1), executor=pool, **OPTIONS)
    assert untimed(rows) == untimed(reluc.sweep(lambda x: x**3, (0, 1), **OPTIONS))


def test_a_dask_cluster_gives_the_same_rows():
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        rows = reluc.sweep("exp(x)", (0, 1), executor=client.get_executor(), **OPTIONS)
    assert untimed(rows) == untimed(reluc.sweep("exp(x)", (0, 1), **OPTIONS))

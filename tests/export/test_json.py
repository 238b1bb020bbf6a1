"""The JSON format: its round trip, its schema, and what its reader refuses."""

import json
from dataclasses import fields
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from reluc_core.errors import RelucError
from reluc_exporters.json import read
from support.exports import compiled, skipping_network

STORED = Path(__file__).with_name("exp_version_1.json")
SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "network.schema.json").read_text())

NETWORKS = {
    "convex": lambda: compiled("exp(x)", (0, 1), pieces=10, outside="extend"),
    "infinite": lambda: compiled("softplus", tol=1e-2, keep_range=True, through=(0,)),
    "relative": lambda: compiled("exp(x)", (0, 9), tol=0.01, relative=True, side="below"),
    "sparse": lambda: compiled("x^2", (0, 1), pieces=200, topology="fixed-depth", optimize=False),
    "foreign": skipping_network,
}


def state(record, *left_out):
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in left_out}


@pytest.mark.parametrize("case", NETWORKS)
def test_everything_comes_back_and_follows_the_schema(tmp_path, case):
    net, path = NETWORKS[case](), tmp_path / "f.json"
    net.save(path)
    back = read(path)
    assert state(back, "graph", "fit") == state(net, "graph", "fit")
    assert_equal(state(back.graph, "weight"), state(net.graph, "weight"))
    assert (back.graph.weight != net.graph.weight).nnz == 0
    assert_equal(back.fit and state(back.fit, "target"), net.fit and state(net.fit, "target"))
    document = json.loads(path.read_text(), parse_constant=pytest.fail)
    jsonschema.validate(document, SCHEMA)
    sparse = [isinstance(layer["weight"], dict) for layer in document["layers"]]
    assert any(sparse) == (case == "sparse")


def test_a_stored_file_opens_and_needs_no_reluc_to_use():
    document = json.loads(STORED.read_text())
    jsonschema.validate(document, SCHEMA)
    x = np.linspace(0, 1, 101)
    h = x[None]
    for layer in document["layers"]:
        h = np.array(layer["weight"]) @ h + np.array(layer["bias"])[:, None]
        h = np.maximum(h, 0) if layer["activation"] == "relu" else h
    fit = document["fit"]
    piece = np.searchsorted(fit["knots"][1:-1], x)
    by_pieces = np.take(fit["slopes"], piece) * x + np.take(fit["intercepts"], piece)
    for y in (h[0], by_pieces, read(STORED).graph(x), read(STORED).fit(x)):
        assert_allclose(y, np.exp(x), rtol=0, atol=document["claim"]["error"])


def test_a_byte_order_mark_is_fine(tmp_path):
    (tmp_path / "f.json").write_text(STORED.read_text(), encoding="utf-8-sig")
    assert read(tmp_path / "f.json").claim == read(STORED).claim


def test_a_whole_number_may_have_a_point(tmp_path):
    assert read(edited(tmp_path, ["version"], 1.0)).claim == read(STORED).claim


def test_what_only_feeds_the_report_may_be_left_out(tmp_path):
    document = json.loads(STORED.read_text())
    del document["topology"], document["steps"], document["alternatives"]
    del document["fit"]["curvature"], document["fit"]["piece_errors"]
    jsonschema.validate(document, SCHEMA)
    (tmp_path / "f.json").write_text(json.dumps(document))
    assert read(tmp_path / "f.json").claim == read(STORED).claim


def edited(folder, place, value):
    document = parent = json.loads(STORED.read_text())
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    (folder / "f.json").write_text(json.dumps(document))
    return folder / "f.json"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["version"], 2, "version 2 is newer than version 1.*upgrade reluc"),
        (["version"], 1.5, "a whole number"),
        (["topology"], "\ud800", "printable text"),
        (["format"], "other", 'lacks "format"'),
        (["layers"], [], "one layer or more"),
        (["layers", 1, "weight", 0], [1, 2, 3, 4, 5, 6], r"layers\[1\].weight .* rows of"),
        (["layers", 0, "bias", 0], float("nan"), r"layers\[0\].bias .* finite"),
        (["layers", 0, "weight", 0, 0], "1", "finite numbers"),
        (["layers", 0, "weight", 0, 0], 10**400, "finite numbers"),
        (["layers", 0, "weight", 0, 0], 1e300, "wide enough"),
        (["layers", 0, "weight"], {"rows": [9], "columns": [0], "values": [1]}, "from 0 to"),
        (["layers", 0, "sources"], [1], "from 0 to 0"),
        (["layers", 0, "activation"], "__import__('os')", 'one of "relu", "linear"'),
        (["layers", -1, "activation"], "relu", 'one of "linear"'),
        (["domain", 0], [1, 0], "a low end, then a high end"),
        (["domain"], None, "since an error bound is"),
        (["claim", "error"], -1, "at least 0"),
        (["claim"], {}, "claim.target is missing"),
        (["fit", "knots", 1], 5, "strictly rising"),
        (["fit", "slopes", 0], 5, "those of the pieces"),
    ],
)
def test_a_bad_field_is_named(tmp_path, place, value, message):
    with pytest.raises(RelucError, match=message):
        read(edited(tmp_path, place, value))


def places(value, place=()):
    entries = value.items() if isinstance(value, dict) else enumerate(value[:1])
    for key, item in entries:
        yield (*place, key)
        if isinstance(item, dict | list):
            yield from places(item, (*place, key))


@pytest.mark.parametrize("value", [[[]], {"a": 1}, float("inf")])
def test_nonsense_in_any_field_is_refused(tmp_path, value):
    for place in places(json.loads(STORED.read_text())):
        with pytest.raises(RelucError, match="cannot read"):
            read(edited(tmp_path, place, value))


@pytest.mark.parametrize(
    "data",
    [b"", b'{"format": "reluc-net', b"\xff\xfe\x00", b"[" * 10**5, b"9" * 10**5, b"[]", None],
    ids=["empty", "truncated", "binary", "deep", "long number", "list", "missing"],
)
def test_what_is_no_network_is_refused(tmp_path, data):
    if data is not None:
        (tmp_path / "f.json").write_bytes(data)
    with pytest.raises(RelucError, match="cannot read"):
        read(tmp_path / "f.json")

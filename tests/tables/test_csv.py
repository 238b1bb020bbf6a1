import numpy as np
import pytest

import reluc

X, Y = [-1.0, 0.5, 1200.5], [2.25, -0.125, 3.0]

SAVED_AS = {
    "clean": "x,y\n-1,2.25\n0.5,-0.125\n1200.5,3\n",
    "no header": "-1,2.25\n0.5,-0.125\n1200.5,3",
    "unsorted": "x,y\n1200.5,3\n-1,2.25\n0.5,-0.125\n",
    "bom and crlf": "\ufeffx,y\r\n-1,2.25\r\n0.5,-0.125\r\n1200.5,3\r\n",
    "bom without a header": "\ufeff-1,2.25\n0.5,-0.125\n1200.5,3\n",
    "decimal commas": "x;y\n-1;2,25\n0,5;-0,125\n1.200,5;3\n",
    "decimal commas without a header": "-1;2,25\n0,5;-0,125\n1200,5;3\n",
    "quoted decimal commas": 'x,y\n-1,"2,25"\n"0,5","-0,125"\n"1200,5",3\n',
    "grouped": 'x,y\n-1,2.25\n0.5,-0.125\n"1,200.5",3\n',
    "grouped by spaces": "x;y\n\u22121;2,25\n0,5;\u22120,125\n1\u202f200,5;3\n",
    "tabs": "time (s)\tlevel, raw\n-1\t2.25\n0.5\t-0.125\n1200.5\t3\n",
    "spaces": "# made by hand\n  -1   2.25\n 0.5 -0.125\n1200.5 3\n",
    "spaces and decimal commas": "-1 2,25\n0,5 -0,125\n1200,5 3\n",
    "title": "Calibration, run 7\nRate,100\n\nx,y\n-1,2.25\n0.5,-0.125\n1200.5,3\n",
    "units": "y,x\nV,s\n2.25,-1\n-0.125,0.5\n3,1200.5\n",
    "empty rows": "x,y,\n\n-1,2.25,\n,,\n0.5,-0.125,\n1200.5,3,\n,,\n",
    "notes": "name,in,out,note\na,-1,2.25,\nb,0.5,-0.125,odd\nc,1200.5,3,\n",
    "row numbers": ",in,out\n0,-1,2.25\n1,0.5,-0.125\n2,1200.5,3\n",
    "separator line": "sep=;\nx;y\n-1;2.25\n0.5;-0.125\n1200.5;3\n",
}


def read(tmp_path, text, *args, encoding="utf-8", **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    line = reluc.read_table(path, *args, **options).low
    return line.knots.tolist(), line.values.tolist()


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_points(tmp_path, text):
    assert read(tmp_path, text) == (X, Y)


def test_a_header_in_another_encoding_changes_no_number(tmp_path):
    text = SAVED_AS["clean"].replace("x,y", "°C,µV")
    assert read(tmp_path, text, encoding="cp1252") == (X, Y)


@pytest.mark.parametrize("columns", [("Time", "level"), (3, 1), ("3", " LEVEL")])
def test_columns_by_name_or_number(tmp_path, columns):
    text = "level,noise,Time\n2.25,9,-1\n-0.125,nan,0.5\n3,9,1200.5\n"
    assert read(tmp_path, text, columns) == (X, Y)


@pytest.mark.parametrize(("decimal", "expected"), [(",", [1.25, 2.5]), (".", [1250, 2500])])
def test_the_decimal_mark_settles_a_doubt(tmp_path, decimal, expected):
    assert read(tmp_path, "0;1,250\n1;2,500\n", decimal=decimal) == ([0, 1], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,1\n1,nan\n2,3\n", "'nan' in row 3"),
        ("x,y\n0,oops\n1,2\n2,3\n", "'oops' in row 2"),
        ("0,oops\n1,2\n2,3\n", "'oops' in row 1"),
        ("x,y\n#DIV/0!,1\n1,2\n2,3\n", "'#DIV/0!' in row 2"),
        ("x,y\nNaN,NaN\n1,2\n2,3\n", "'NaN' in row 2"),
        ("x,y\n0,1\n\n1,\n2,3\n", "empty in row 4"),
        ("x,y\n0,1\n1,1e999\n", "row 3"),
        ("x,y\n0,5,1,5\n1,5,2,5\n", "row 2 has 4 cells"),
        ("x;y\n0;1,250\n1;2,500\n", "'1,250' in row 2 may be decimal or may group"),
        ("x;y\n0;900\n1;2.500\n", "'2.500' in row 3 may be decimal or may group"),
        ("x;y\n0;1,5\n1;2.5\n", "'2.5' in row 3.*decimal mark"),
        ("a,b,c\n0,1,2\n1,2,3\n", "more than two columns.*'a', 'b', 'c'.*--columns"),
        ("x,y\n", "no row of two numbers"),
        ("1\n2\n3\n", "no row of two numbers"),
        ("x,y\n1,2\n1,3\n", "fewer than two different x"),
    ],
)
def test_a_broken_or_ambiguous_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(reluc.RelucError, match=message):
        read(tmp_path, text)


def test_an_unknown_column_lists_the_real_ones(tmp_path):
    with pytest.raises(reluc.RelucError, match=r"no columns are named 'z'.*'x', 'y'"):
        read(tmp_path, SAVED_AS["clean"], ("x", "z"))


def test_utf_16_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(reluc.RelucError, match="UTF-8"):
        read(tmp_path, SAVED_AS["clean"], encoding="utf-16")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(reluc.RelucError, match="cannot read"):
        reluc.approximate(str(tmp_path / "absent.csv"), pieces=2)


def test_mangled_files_are_read_or_refused(tmp_path):
    random = np.random.default_rng(0)
    outcomes = set()
    for text in list(SAVED_AS.values()) * 25:
        letters = list(text)
        for place in random.integers(len(letters), size=3):
            letters[place] = random.choice([*',;\t\n\r "#.-e0x\0', ""])
        try:
            x, y = read(tmp_path, "".join(letters))
        except reluc.RelucError:
            outcomes.add("refused")
        else:
            assert np.isfinite(x + y).all() and np.all(np.diff(x) > 0)
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 1, 2], [0, np.nan, 1], "y is nan in row 2"),
        ([0, "a", 2], [0, 1, 1], "x is a in row 2"),
        ([0, 1, None], [0, 1, 1], "x is None in row 3"),
        ([0, 1, 2], [0, 1], "3 x and 2 y"),
        ([], [], "fewer than two"),
        (0, 1, "flat array"),
    ],
)
def test_bad_arrays_are_refused(x, y, message):
    with pytest.raises(reluc.RelucError, match=message):
        reluc.approximate((x, y), pieces=2)

"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import reluc
from reluc.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRAINED = "scalar_relu_1-64-64-1_sinexp_legacy.onnx"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def users_folder(tmp_path, monkeypatch, models):
    """The files that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(models / TRAINED, "trained.onnx")
    shutil.copy(models / "act_gelu_legacy_op17.onnx", "model.onnx")
    for target, name in (("tanh", "net"), ("tanh", "small"), ("gelu", "gelu")):
        reluc.compile(target, tol=1e-3).save(f"{name}.onnx")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, users_folder):
    names = {"reluc": reluc}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        if language == "sh":
            for command in re.findall(r"(?:^|&& )reluc (.*)", code, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == 0, command


def test_the_readme_shows_the_real_report(users_folder, capsys):
    (_, commands), (_, shown), *_ = blocks(ROOT / "README.md")
    main(shlex.split(re.search(r"&& reluc (.*)", commands)[1]))

    def without_decimals(text):
        return re.sub(r"\d\.\d+e-\d+", "#", text)

    assert without_decimals(capsys.readouterr().out) == without_decimals(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", prose):
        assert (page.parent / name).exists(), name
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / name).read_text("utf-8"), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_sample_prints_table_1(capsys):
    runpy.run_path(str(ROOT / "samples" / "table_1.py"))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[2] for row in rows[3::4]] == ["0.00105", "0.00500", "0.00169"]
    assert all(float(low) <= float(mean) <= float(high) for _, _, mean, high, low, _ in rows)

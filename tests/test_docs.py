"""Runs the Python blocks of the README and of the manual's pages."""

import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page != TUTORIAL and BLOCK.search(page.read_text(encoding="utf-8"))
]


def run_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point to the line of the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + textwrap.dedent(block[1]), page, "exec"), namespace)
    return namespace


@pytest.fixture(autouse=True)
def scratch_folder_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page):
    run_page(page)


def test_the_tutorial_says_what_happens():
    page = SimpleNamespace(**run_page(TUTORIAL))
    assert set(page.dag.edges) == set(page.data.dag.edges)
    assert page.search.edges_.oriented.all()
    assert page.report.p_value > 0.05
    assert page.suspects[["parent", "child"]].values.tolist()[0] == ["bmi", "pressure"]

    actual = page.test.pressure
    assert ((actual - page.expected) ** 2).mean() ** 0.5 == pytest.approx(5, abs=0.5)
    assert actual.between(page.low, page.high).mean() == pytest.approx(0.9, abs=0.05)
    assert page.risk.mean() == pytest.approx((actual > 140).mean(), abs=0.03)

    assert (page.effect.estimate_, *page.effect.interval()) == pytest.approx(
        (-5.6, -6.1, -5.1), abs=0.1
    )
    assert set(page.effect.adjustment_set_) == {"age", "bmi"}
    assert page.detector.predict(page.record).tolist() == [-1]
    tails = page.detector.explain(page.record).iloc[0]
    assert tails.index[tails < 0.05].tolist() == ["pressure"]


def test_blocks_share_names_and_a_failure_points_to_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```sh\nmake\n```\n- Item\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as failure:
        run_page(page)
    assert failure.traceback[-1].lineno + 1 == 9

import base64
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from trp_lightning import ChoiceSpace
from trp_lightning.report import cells, plots
from trp_lightning.report.record import RunRecord
from trp_lightning.report.run_page import write_report
from trp_lightning.spaces import get_space

pytestmark = pytest.mark.filterwarnings("error")

COLUMNS = ["kendall_tau", "estimated_tau", "estimated_low", "estimated_high"]
COLUMNS += ["curve_tau", "chebyshev_fit", "marginal_benefit"]
CURVE = pd.DataFrame({"labels": [8, 12, 16]} | dict.fromkeys(COLUMNS, (0.5, 0.6, 0.7)))
NO_CURVE = pd.DataFrame({"labels": [0]} | dict.fromkeys(COLUMNS, np.nan))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.charts, self.links = [], "", {}, []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        attributes = dict(attributes)
        self.links += [attributes[key] for key in ("src", "href") if key in attributes]
        if tag == "img":
            self.charts[attributes["alt"]] = svg_of(attributes["src"])

    def handle_data(self, text):
        self.text += text


def svg_of(url):
    return ElementTree.fromstring(base64.b64decode(url.removeprefix("data:image/svg+xml;base64,")))


def words(svg):
    return [node.text for node in svg.findall(".//{*}text")]


def report(folder, space, values, curve=NO_CURVE, truth=False, agreement=None, **changes):
    """The ranking is in sample order, and ``values`` are the results of its first few."""
    archs = space.sample(40, np.random.default_rng(0))
    ranking = pd.DataFrame(
        {"rank": range(1, len(archs) + 1), "arch": archs, "score": 0.5, "uncertainty": np.nan}
    )
    evaluations = pd.DataFrame({"arch": archs[: len(values)], "value": values}).astype(
        {"arch": str, "value": float}
    )
    result = dict.fromkeys(
        ["task", "kendall_tau", "estimated_tau", "best_arch", "best_rank", "best_test_value"]
    )
    result |= {"search_space": space.name, "model": "trp", "direction": "maximize", "source": "a file"}
    result |= {"goal": "rank"}
    result |= {"surrogate": False, "source_tasks": [], "n_labels": 16, "n_evaluations": len(values)} | changes
    true = pd.Series(np.arange(len(archs), dtype=float), archs) if truth else None
    config = {"budget": {"omega": 0.002}, "task": result["task"]}
    write_report(
        RunRecord(config, space, result, ranking, curve, evaluations, agreement or {}, true),
        folder / "report.html",
    )
    return Page(folder / "report.html")


def test_a_full_report_has_every_picture_and_needs_no_other_file(tmp_path):
    space = get_space("nasbench201")
    agreement = {"nwot": 0.25, "flops": 0.5, "snip": -0.75, "constant": np.nan}
    page = report(tmp_path, space, [1, 3, 2], CURVE, truth=True, agreement=agreement, surrogate=True)
    assert len(page.charts) == 5 and page.tags.count("svg") == 3
    assert all(link.startswith("data:") for link in page.links) and "script" not in page.tags
    assert "16 labels" in words(page.charts["The fit, and where buying stopped"])
    assert "omega = 0.002" in words(page.charts["Marginal benefit"])
    assert re.findall(r"(\w+)\s+([+-]0\.\d\d)", page.text) == [
        ("flops", "+0.50"),
        ("nwot", "+0.25"),
        ("snip", "-0.75"),
    ]
    assert "[surrogate labels]" in page.text


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_rank_plot_follows_the_direction_and_leaves_out_the_evaluated(tmp_path, direction, sign):
    page = report(tmp_path, get_space("transnas_micro"), [0, 1, 2], truth=True, direction=direction)
    dots = [
        [float(dot.get(key)) for key in "xy"]
        for dot in page.charts["Predicted against true rank"].findall(".//{*}g[@clip-path]/{*}use")
    ]
    assert len(dots) == 37
    assert np.corrcoef(np.transpose(dots))[0, 1] == pytest.approx(-sign)  # a page's y runs downwards


@pytest.mark.parametrize(
    ("values", "charts"),
    [
        ([], 0),
        ([np.nan, np.nan], 0),
        ([5], 1),
        ([np.nan, 2, 2], 2),
        ([sys.float_info.max, 1, -sys.float_info.max], 2),
    ],
)
@pytest.mark.parametrize("name", ["darts", "transnas_macro"])
def test_few_failed_or_extreme_results_still_give_a_report(tmp_path, name, values, charts):
    page = report(tmp_path, get_space(name), values, advice="Train more.")
    assert len(page.charts) == charts and "Train more." in page.text
    assert page.tags.count("svg") == (6 if name == "darts" else 0)  # two cells each, or a list of modules


def test_users_names_stay_text(tmp_path):
    name = "<script>$\\frac{{ 7*7 }}$ 深 & 'é\""
    space = ChoiceSpace({name: ["</li><b>", "b"], "depth": [1, 2]}, name=name)
    page = report(tmp_path, space, [1, 2], agreement={name: 0.5}, task=name, source=name)
    assert not {"script", "b"} & set(page.tags)
    assert f"{name} / {name} / trp" in page.text and f"{name}=</li><b>" in page.text


def test_search_progress_marks_failures_and_keeps_an_outlier_off_the_scale():
    losses = pd.Series([np.nan, 0.5, 9000, 0.4, 0.45, 0.3, 0.42])
    assert plots.best_so_far(losses, "minimize").loc[2:].tolist() == [0.5, 0.5, 0.4, 0.4, 0.3, 0.3]
    text = words(svg_of(plots.search_progress(losses, "minimize", losses.notna())))
    assert {"failed", "off the scale", "0.4"} <= set(text)


def test_a_cell_is_drawn_with_one_arc_for_each_operation():
    arch = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|avg_pool_3x3~0|none~1|none~2|"
    drawing = cells.draw(get_space("nasbench201").edges(arch)["cell"])
    arcs = [(drawing.nodes.index(arc.start), drawing.nodes.index(arc.end), arc.op) for arc in drawing.arcs]
    assert arcs == [(0, 1, "nor_conv_3x3"), (1, 2, "skip_connect"), (0, 3, "avg_pool_3x3")]

import html
import re

import numpy as np
import pytest

from earsmith.release.charts import curves_chart


def texts_of(chart):
    return [html.unescape(text) for text in re.findall(r"<text[^>]*>(.*?)</text>", chart, re.S)]


@pytest.mark.parametrize(
    ("least", "most", "expected"),
    [(2, 30, {"5", "10", "20"}), (3, 7, {"0", "6"}), (1e-4, 90, {"0.001", "10"})],
)
def test_a_loss_axis_is_labelled_with_plain_numbers(least, most, expected):
    chart = curves_chart({"": ([1000, 2000], [most, least])}, log=True)
    labels = set(texts_of(chart)) - {"step"}
    assert expected <= labels
    assert all(re.fullmatch(r"[\d.,]+", label) for label in labels)


@pytest.mark.filterwarnings("error")
def test_the_names_of_curves_stay_text():
    names = ["$\\frac$ 5^2", "_first", "<script>&", "語音"]
    chart = curves_chart(dict.fromkeys(names, ([1, 2], [0.5, 0.2])), percent=True)
    assert [html.unescape(name) for name in re.findall("<bdi>(.*?)</bdi>", chart)] == names
    assert "<script>" not in chart


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [{"log": True}, {"percent": True}])
def test_a_curve_with_no_finite_value_is_left_out(scale):
    chart = curves_chart({"empty": ([], []), "broken": ([1, 2], [None, np.inf])}, **scale)
    assert "<svg" in chart
    assert "<bdi>" not in chart

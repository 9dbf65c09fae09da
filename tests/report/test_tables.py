import pandas as pd
import pytest

from kbrl_stats.diagnostics.findings import Table
from kbrl_stats.errors import InputError
from kbrl_stats.report.tables import chosen_grid

TABLE = Table(
    "errors",
    "Errors.",
    pd.DataFrame(
        {
            "method": ["a", "b"],
            "m": [100, 400],
            "bias": [0.12345, -0.0001],
            "bias_mcse": [0.0123, 0.02],
            "seconds": [1.2345, float("nan")],
        }
    ),
)


def test_chosen_columns_bring_their_errors_and_take_their_headings():
    grid = chosen_grid(TABLE, {"bias": "Bias", "method": "Method"}, digits=2)
    assert grid.header == ("Bias", "Method")
    assert grid.rows == (("0.12 ± 0.01", "a"), ("0.00 ± 0.02", "b"))


def test_digits_leave_whole_numbers_and_unnamed_columns_alone():
    assert chosen_grid(TABLE, digits=1).rows[0] == ("a", "100", "0.1 ± 0.0", "1.2")
    assert chosen_grid(TABLE, digits={"seconds": 0}).rows == (
        ("a", "100", "0.123 ± 0.012", "1"),
        ("b", "400", "0.000 ± 0.020", "–"),
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["bais"]}, "bias"),
        ({"columns": []}, "at least one column"),
        ({"digits": -1}, "digits"),
        ({"digits": {"method": 2}}, "numeric column"),
    ],
)
def test_a_bad_choice_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        chosen_grid(TABLE, **options)


def test_names_are_shown_in_words_and_chosen_as_they_are_stored():
    data = pd.DataFrame({"problem.dim": [1, 2], "measure": ["l2_error", "mse"], "rmse_ratio": 0.5})
    grid = chosen_grid(Table("names", "", data), list(data.columns))
    assert grid.header == ("problem dim", "measure", "RMSE ratio")
    assert [row[1] for row in grid.rows] == ["L₂ error", "MSE"]


@pytest.mark.parametrize(
    ("rows", "header", "caption"),
    [
        (2, ("m", "state"), "Throughout, estimator = kbrl."),
        (4, ("m",), "Throughout, estimator = kbrl, x = 0.5."),
    ],
)
def test_a_lone_estimator_moves_to_the_caption(rows, header, caption):
    data = pd.DataFrame({"m": range(rows), "estimator": "kbrl", "state": "x = 0.5"})
    grid = chosen_grid(Table("lone", "", data))
    assert (grid.header, grid.caption) == (header, caption)

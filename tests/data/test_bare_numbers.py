"""A column that is parsed at once reads the same as one that is parsed cell by cell."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from fedro_flwr.data.columns.column import bare_numbers, read_column
from fedro_flwr.data.columns.reading import Reading
from fedro_flwr.data.options import TableOptions
from fedro_flwr.errors import Ambiguous

FLOATS = [*map(str, np.random.default_rng(0).normal(size=30) * np.logspace(-20, 20, 30))]
BARE = [FLOATS, ["0", "-0", "1.250", "-999", "1E+05"], ["", "NA", None], ["-999", "?"], ["9" * 400]]
OTHERS = [["038", "007"], ["4e5"] * 2, ["1,5"], [" 1"], ["1\n"], ["٣"], ["inf"], ["1."], ["2 kg"]]


def outcome(cells, decimal, kind):
    reading = Reading(TableOptions(missing=("-999",)), decimal=decimal)
    column = read_column(cells, reading, kind, "kg" if kind else "")
    try:
        reading.settle()
    except Ambiguous as error:
        return str(error)
    return column.kind, column.form, repr(column.values.to_dict())


@pytest.mark.parametrize("cells", [*BARE, *OTHERS])
def test_both_ways_agree(cells):
    for beside, decimal, kind in product(
        ([], FLOATS), ("point", "comma", "either"), (None, "number")
    ):
        quick = pd.Series([*cells, *beside], dtype="string[pyarrow]", name="x")
        assert (bare_numbers(quick, decimal) is not None) == (cells in BARE and decimal != "comma")
        assert outcome(quick, decimal, kind) == outcome(quick.astype(object), decimal, kind)

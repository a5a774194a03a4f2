"""Every collective writes the right bytes and no others, for each dtype, operator and layout."""

import pytest

import support_table as table
from ranks import run


@pytest.mark.parametrize("collective", table.COLLECTIVES, ids=lambda function: function.__name__)
def test_every_cell(collective):
    run(table.SIZE, lambda rank: table.check_cells(collective))


def test_the_docs_show_the_table_that_is_tested():
    shown = table.SECTION.search(table.PAGE.read_text())[0]
    assert shown == table.markdown(), "run tests/python/support_table.py"

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from numafit.cli.output import to_json, to_yaml
from numafit.model.request import Policy


@pytest.mark.parametrize(
    "text", ["1e3", "0o7", "08", "y", "N", "on", "1:30", "0,8", "1_0", "2026-01-31", "", "null", ".5"]
)
def test_text_that_a_go_parser_would_retype_is_quoted(text):
    assert to_yaml({"a": text}) in (f'a: "{text}"\n', f"a: '{text}'\n")


def test_plain_words_stay_plain_and_repeats_are_not_aliases():
    cells = (0, 1)
    assert to_yaml({"b": "64Gi", "a": Policy.NONE, "c": [cells, cells]}) == (
        "b: 64Gi\na: none\nc:\n- - 0\n  - 1\n- - 0\n  - 1\n"
    )


@given(st.dictionaries(st.text(), st.text() | st.integers(0, 1 << 62) | st.lists(st.none() | st.booleans())))
def test_both_formats_read_back(value):
    assert yaml.safe_load(to_yaml(value)) == json.loads(to_json(value)) == value

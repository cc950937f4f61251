import decimal
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.model.errors import InputError
from numafit.model.resources import CPU, MEMORY, format_amount, parse_amount

LARGEST = (1 << 63) - 1
FACTORS = {
    **{f"{letter}i": str(1024**power) for power, letter in enumerate("KMGTPE", 1)},
    **{letter: f"1e{3 * power}" for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{exponent: f"1{exponent}" for exponent in ("e0", "e3", "E3", "e+6", "E-2", "e-09", "e18")},
}
NUMBERS = st.from_regex(r"\+?([0-9]{1,12}|[0-9]{1,6}\.[0-9]{0,12}|\.[0-9]{1,12})", fullmatch=True)


@given(NUMBERS, st.sampled_from([(CPU, 1000), (MEMORY, 1)]))
def test_every_spelling_is_exact_and_rounds_up(number, resource_and_scale):
    resource, scale = resource_and_scale
    for suffix, factor in FACTORS.items():
        with decimal.localcontext(prec=100):
            exact = decimal.Decimal(number) * decimal.Decimal(factor)
            expected = math.ceil(exact * scale)
        if exact > LARGEST:
            with pytest.raises(InputError, match="too large"):
                parse_amount(resource, number + suffix)
        else:
            assert parse_amount(resource, number + suffix) == expected


@given(st.sampled_from([CPU, MEMORY, "hugepages-2Mi", "nvidia.com/gpu"]), st.integers(0, 1 << 22), st.integers(0, 40))
def test_a_formatted_amount_reads_back(resource, count, shift):
    assert parse_amount(resource, format_amount(resource, count << shift)) == count << shift


@given(st.text("0123456789.+-eEimkKMGB _,\u0663", max_size=8) | st.text() | st.floats() | st.integers())
def test_any_value_is_a_bounded_amount_or_refused(value):
    try:
        assert 0 <= parse_amount(MEMORY, value) <= LARGEST
    except InputError as error:
        assert len(str(error)) < 200


@pytest.mark.parametrize(
    "text", ["", "Gi", "1K", "1gi", "1GB", "1 Gi", "1,5", "-1", "1e", "1e3Mi", "1e999999999", "inf"]
)
def test_refuses(text):
    with pytest.raises(InputError):
        parse_amount(MEMORY, text)

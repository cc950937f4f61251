import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.model.cpuset import MAX_ID, format_list, ids_of, lowest, lowest_id, mask_of, parse_list
from numafit.model.errors import InputError

IDS = st.integers(0, 70) | st.integers(0, MAX_ID)


@given(st.sets(IDS), st.integers(0, 20))
def test_a_mask_behaves_as_a_set(ids, count):
    mask = mask_of(ids)
    assert parse_list(format_list(mask)) == mask
    assert ids_of(mask) == sorted(ids)
    assert ids_of(lowest(mask, count)) == sorted(ids)[:count]
    assert lowest_id(mask) == min(ids, default=-1)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9))), st.sampled_from([",", ", ", " ,"]))
def test_ranges_may_overlap_and_come_in_any_order(ranges, comma):
    text = comma.join(f"{first}-{first + more}" if more else str(first) for first, more in ranges)
    expected = {cpu for first, more in ranges for cpu in range(first, first + more + 1)}
    assert set(ids_of(parse_list(f"{text}\n"))) == expected


@given(st.text("0123456789,- \n:^x\u0663\u00b2\u2013", max_size=14) | st.text())
def test_any_text_is_a_bounded_set_or_refused(text):
    try:
        mask = parse_list(text)
    except InputError as error:
        assert len(str(error)) < 200
    else:
        assert 0 <= mask < 2 << MAX_ID
        assert set("".join(text.split())) <= set("0123456789,-")


@pytest.mark.parametrize("text", ["3-1", "0-", "-1", "1,,2", "0-7:2", "1 2", f"0-{MAX_ID + 1}", "0-" + "9" * 20])
def test_refuses(text):
    with pytest.raises(InputError):
        parse_list(text)

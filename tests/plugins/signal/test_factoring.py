import math

from hypothesis import given
from hypothesis import strategies as st

from plugins.signal._factoring import dynamic_smooth_length, rough_part

LONGEST = 8704
SMALL_FACTORS = 2 * 3 * 5 * 7 * 11 * 13


@given(st.integers(1, LONGEST))
def test_the_rough_part_is_what_remains_without_the_small_factors(length):
    rest = length
    while (common := math.gcd(rest, SMALL_FACTORS)) > 1:
        rest //= common
    assert rough_part(length, LONGEST) == rest


@given(st.integers(8, LONGEST))
def test_a_padded_length_is_the_next_with_an_odd_part_of_at_most_seven(least):
    smooth = (length for length in range(least, 2 * least) if length // (length & -length) <= 7)
    assert dynamic_smooth_length(least, LONGEST) == next(smooth)

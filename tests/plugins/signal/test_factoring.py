import math

from hypothesis import given
from hypothesis import strategies as st

from onnx2trtplug.tensors.sizes import Size, substitute
from plugins.signal._factoring import dynamic_smooth_length, rough_part
from plugins.signal._global_fft import SHORTEST, _schedule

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


DYNAMIC_SCHEDULE = _schedule(Size.named("used"), Size.named("bins"))
NEAR_LIMITS = st.builds(
    lambda odd, bits, gap: (odd << bits) + gap, st.integers(1, 7), st.integers(12, 23), st.integers(-1, 1)
)


@given(st.integers(SHORTEST, 2**26) | NEAR_LIMITS, st.booleans(), st.booleans())
def test_the_passes_of_a_long_transform_cover_its_padded_length(used, onesided, dynamic):
    bins = used // 2 + 1 if onesided else used
    is_padded, padded, radices = DYNAMIC_SCHEDULE if dynamic else _schedule(used, bins)
    is_padded, padded, *radices = (
        substitute(each, {"used": used, "bins": bins}) for each in (is_padded, padded, *radices)
    )
    assert used + bins - 1 <= padded <= (used + bins) * 5 // 4 if is_padded else padded == used
    assert math.prod(radices) == padded
    assert max(radices) <= 512 and min(radices[0], radices[2]) > 1

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.store.overlaps import overlaps_held_out

spans = st.tuples(st.integers(0, 20), st.integers(1, 6)).map(lambda s: (s[0], s[0] + s[1]))
clips = st.tuples(st.integers(0, 2), spans | st.just((math.nan, math.nan)), st.booleans())


@given(st.lists(clips, min_size=1, max_size=12))
def test_a_clip_overlaps_if_some_held_out_clip_of_its_recording_shares_time_with_it(rows):
    recordings, times, held_out = map(np.array, zip(*rows, strict=True))
    expected = [
        any(
            is_held_out and other == recording and not (last <= start or end <= first)
            for other, (first, last), is_held_out in rows
        )
        for recording, (start, end), _ in rows
    ]
    found = overlaps_held_out(recordings, *times.astype(float).T, held_out)
    assert found.tolist() == expected

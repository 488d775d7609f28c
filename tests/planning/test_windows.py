import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.planning.shares import share_of
from earsmith.planning.windows import PackedClips, Window, plan_windows

WINDOW = Window(480_000, 443)


def steps_of(plan):
    return [plan.step(index) for index in range(len(plan))]


@given(
    st.lists(st.tuples(st.integers(1, 480_000), st.integers(1, 443)), min_size=1, max_size=80),
    st.floats(0, 1),
    st.floats(0, 0.5),
    st.integers(1, 200),
    st.integers(0, 99),
)
def test_each_clip_is_in_one_window_that_keeps_both_limits(clips, chance, speed, seconds, seed):
    samples, tokens = np.array(clips).T
    packed = PackedClips(samples, tokens, np.full(len(clips), chance))
    steps = steps_of(plan_windows(packed, WINDOW, seconds, speed, seed, 0))
    windows = [rows for step in steps for rows in step.rows]
    assert sorted(row for rows in windows for row in rows) == list(range(len(clips)))
    assert max(step.samples.max() for step in steps) <= WINDOW.samples
    assert max(tokens[rows].sum() for rows in windows) <= WINDOW.tokens
    assert {len(step) for step in steps[:-1]} <= {max(seconds // 30, 1)}


def test_windows_are_full_new_each_epoch_and_shared_evenly():
    samples = np.random.default_rng(0).integers(20_000, 130_000, 3_000)
    clips = PackedClips(samples, np.full(3_000, 20), np.full(3_000, 0.98))
    first, again, second = (plan_windows(clips, WINDOW, 120, 0.1, 0, epoch) for epoch in (0, 0, 1))
    assert first.step(0).rows == again.step(0).rows != second.step(0).rows
    is_shared = first.examples.counts > 1
    assert first.examples.samples[is_shared].mean() > 0.97 * WINDOW.samples
    assert 0.07 < 1 - is_shared.mean() < 0.15
    assert {len(share_of(step, 1, 2)) for step in steps_of(first)[:-1]} == {2}

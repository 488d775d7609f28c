from itertools import chain

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.planning.epoch import plan_epoch
from earsmith.planning.mixing import draw_clips, of_drawn_clips
from earsmith.planning.shares import share_of
from earsmith.planning.windows import PackedClips, Window, plan_windows

LONGEST = 160_000
CORPORA = st.lists(
    st.tuples(
        st.lists(st.integers(8_000, LONGEST), min_size=1, max_size=30),
        st.just(0.0) | st.floats(0.01, 100),
    ),
    min_size=1,
    max_size=4,
).filter(lambda corpora: any(weight for _, weight in corpora))


def joined(corpora):
    lengths, weights = zip(*corpora, strict=True)
    numbers = np.repeat(np.arange(len(lengths)), list(map(len, lengths)))
    return np.concatenate(lengths), numbers, weights


@given(CORPORA, st.integers(0, 99))
def test_corpora_get_their_shares_and_no_clip_gets_ahead_of_another(corpora, seed):
    samples, numbers, weights = joined(corpora)
    times = np.zeros(len(samples), int)
    for epoch in range(5):
        drawn = draw_clips(samples, numbers, weights, seed, epoch)
        assert len(drawn)
        times += np.bincount(drawn, minlength=len(samples))
        for number, weight in enumerate(weights):
            own, due = numbers == number, (epoch + 1) * samples.sum() * weight / sum(weights)
            assert -1 <= (times * samples)[own].sum() - due <= (LONGEST + 5 if weight else 0)
            assert np.ptp(times[own]) <= 1


def test_a_draw_follows_from_the_seed_and_the_epoch_and_each_pass_has_a_new_order():
    samples, numbers, weights = joined([([16_000] * 300, 1), ([16_000] * 100, 3)])

    def of_first(seed, epoch):
        drawn = draw_clips(samples, numbers, weights, seed, epoch)
        return drawn[drawn < 300].tolist()

    assert of_first(0, 0) == of_first(0, 0) != of_first(1, 0)
    assert sorted(of_first(0, 0) + of_first(0, 1) + of_first(0, 2)) == list(range(300))
    assert of_first(0, 3) != of_first(0, 0)


@given(CORPORA, st.integers(1, 5), st.booleans())
def test_the_ranks_share_each_drawn_clip_and_a_repeat_has_its_own_key(corpora, ranks, has_window):
    samples, numbers, weights = joined(corpora)
    drawn = draw_clips(samples, numbers, weights, 0, 1)
    if has_window:
        clips = PackedClips(samples[drawn], np.ones_like(drawn), np.full(len(drawn), 0.9))
        plan = plan_windows(clips, Window(480_000, 443), 120, 0.1, 0, 1)
    else:
        plan = plan_epoch(samples[drawn], 120, 0.1, 0, 1)
    plan = of_drawn_clips(plan, drawn)
    steps = map(plan.step, range(len(plan)))
    shares = [share_of(step, rank, ranks) for step in steps for rank in range(ranks)]
    assert sorted(chain(*(chain(*share.rows) for share in shares))) == drawn.tolist()
    keys = np.concatenate([share.keys for share in shares])
    assert len(set(keys)) == len(keys)
    for share in shares:
        recorded = np.array([samples[rows].sum() for rows in share.rows])
        assert np.allclose(recorded / share.speeds, share.samples, atol=1)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.planning.epoch import ALONE, plan_epoch
from earsmith.planning.shares import micro_batches, share_of

LENGTHS = st.lists(st.integers(1, 30 * 16_000), min_size=1, max_size=300).map(np.array)


def steps(plan):
    return [plan.step(index) for index in range(len(plan))]


@given(LENGTHS, st.floats(1, 2000), st.integers(1, 9), st.floats(1, 100), st.floats(0, 1))
def test_each_clip_is_seen_once_on_any_ranks_and_within_the_budgets(
    samples, seconds, ranks, micro, join
):
    seen = []
    for step in steps(plan_epoch(samples, seconds, 0.1, 7, 3, join)):
        assert len(step) == 1 or step.seconds <= seconds
        for share in (share_of(step, rank, ranks) for rank in range(ranks)):
            assert share.samples.sum() <= step.samples.sum() / ranks + step.samples.max()
            for part in (share[cut] for cut in micro_batches(share.samples, micro)):
                assert len(part) == 1 or len(part) * part.samples.max() <= micro * 16_000
                seen += part.all_rows.tolist()
    assert sorted(seen) == list(range(len(samples)))


def test_a_plan_follows_from_the_seed_and_the_epoch():
    samples = np.random.default_rng(0).integers(16_000, 160_000, 500)

    def batches(seed, epoch):
        return {frozenset(step.rows) for step in steps(plan_epoch(samples, 60, 0, seed, epoch))}

    assert batches(0, 0) == batches(0, 0)
    for other in (batches(0, 1), batches(1, 0)):
        assert len(other & batches(0, 0)) < len(other) / 2


def test_a_million_clips_are_padded_by_at_most_two_percent():
    samples = (np.random.default_rng(0).lognormal(1.6, 0.4, 1_000_000) * 16_000).astype(np.int64)
    padded = audio = 0
    for step in steps(plan_epoch(samples, 600, 0.1, 0, 0)):
        audio += step.samples.sum()
        padded += len(step) * step.samples.max()
    assert padded / audio <= 1.02


def test_only_clips_that_may_be_are_joined_and_no_pair_outgrows_the_longest_clip():
    samples = np.random.default_rng(0).integers(16_000, 160_000, 500)
    clips = plan_epoch(samples, 60, 0, 0, 0, join=np.arange(500) % 2.0).clips
    pairs = clips[np.flatnonzero(clips.followers != ALONE)]
    assert len(pairs) > 30
    assert (pairs.all_rows % 2 == 1).all()
    assert (pairs.samples == samples[pairs.rows] + samples[pairs.followers]).all()
    assert pairs.samples.max() <= samples.max()

from functools import partial
from itertools import chain

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.planning.epoch import Grouping, join_pairs, plan_epoch
from earsmith.planning.shares import micro_batches, share_of

LENGTHS = st.lists(st.integers(1, 30 * 16_000), min_size=1, max_size=300).map(np.array)


def steps(plan):
    return [plan.step(index) for index in range(len(plan))]


def fill_windows(samples, seed):
    """A joiner like Whisper's: clips in a random order, as many as fit in 30 seconds."""
    rows, counts, room = np.random.default_rng(seed).permutation(len(samples)), [], 0
    for length in samples[rows]:
        if length > room:
            counts, room = [*counts, 0], 30 * 16_000
        counts[-1] += 1
        room -= length
    return Grouping(rows, np.array(counts))


JOINERS = st.sampled_from([None, fill_windows]) | st.floats(0, 1).map(
    lambda chance: partial(join_pairs, chance=chance)
)


@given(LENGTHS, st.floats(1, 2000), st.integers(1, 9), st.floats(1, 100), JOINERS)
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
                seen += chain(*part.rows)
    assert sorted(seen) == list(range(len(samples)))


def test_a_model_that_skips_padding_gets_fuller_batches_within_the_same_bound():
    samples = np.array([12, 10, 8, 7, 6, 5, 4, 1, 1]) * 16_000

    def sizes(**how):
        return [len(samples[cut]) for cut in micro_batches(samples, 60, **how)]

    assert sizes() == [2, 3, 2, 2]
    assert sizes(packed=True) == [5, 3, 1]


def test_a_plan_follows_from_the_seed_and_the_epoch():
    samples = np.random.default_rng(0).integers(16_000, 160_000, 500)

    def batches(seed, epoch):
        return {
            frozenset(step.first_rows) for step in steps(plan_epoch(samples, 60, 0, seed, epoch))
        }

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
    join = partial(join_pairs, chance=np.arange(500) % 2.0)
    examples = plan_epoch(samples, 60, 0, 0, 0, join).examples
    pairs = examples[np.flatnonzero(examples.counts > 1)]
    assert len(pairs) > 30
    assert (np.array(pairs.rows) % 2 == 1).all()
    assert (pairs.samples == samples[np.array(pairs.rows)].sum(1)).all()
    assert pairs.samples.max() <= samples.max()


def test_many_clips_make_one_example_anew_each_epoch():
    samples = np.random.default_rng(0).integers(16_000, 80_000, 500)
    first, again, second = (
        plan_epoch(samples, 120, 0, 0, epoch, fill_windows).examples for epoch in (0, 0, 1)
    )
    assert first.samples.tolist() == [samples[rows].sum() for rows in first.rows]
    assert (first.counts.mean() > 8, first.samples.max() <= 30 * 16_000) == (True, True)
    assert first.rows == again.rows
    assert not {*map(tuple, first.rows)} & {*map(tuple, second.rows)}

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from transcripts import read

from earsmith.aligning.readers.textgrid import textgrid_tiers
from earsmith.aligning.records import AlignedWord, Alignment, Clip
from earsmith.aligning.word_times import ctm_lines, textgrid_lines

AWKWARD = st.sampled_from(["", '"', '""', " ! 1 ", "[1]", "\n"])
WORDS = [AlignedWord('"Grüß', 1.1, 1.5, 0.9), AlignedWord('dich!"', 1.5, 2.0, 0.75)]
ALIGNMENT = Alignment(3.0, [Clip(1.0, 2.25, '"Grüß dich!"', 0.8, "", WORDS)], [], [])


def test_a_textgrid_reads_back_as_the_clips_that_it_was_written_from(tmp_path):
    [passage] = read(tmp_path, "a.TextGrid", "\n".join(textgrid_lines(ALIGNMENT)))
    assert (passage.text, passage.start, passage.end) == ('"Grüß dich!"', 1.0, 2.25)


@given(st.lists(st.tuples(st.floats(0, 9), st.floats(0, 2), AWKWARD), max_size=5))
def test_intervals_cover_the_recording_without_gap_or_overlap(spans):
    words = [AlignedWord(f"w{t}w", start, start + length, 1) for start, length, t in sorted(spans)]
    text = "\n".join(textgrid_lines(Alignment(10, [Clip(0, 10, "all", 1, "", words)], [], [])))
    _, tier = textgrid_tiers(f"{text}\n".replace('text = ""\n', 'text = "-"\n'), "")
    intervals = tier.annotations
    assert intervals[0].start == 0
    assert intervals[-1].end >= 10
    assert all(one.start < one.end for one in intervals)
    assert all(one.end == following.start for one, following in pairwise(intervals))
    assert [one.text.split() for one in intervals if one.text != "-"] == [
        word.text.split() for word in words
    ]


def test_ctm_has_six_fields_whatever_the_recording_is_called():
    assert list(ctm_lines(ALIGNMENT, "day 1/talk")) == [
        'day_1/talk 1 1.100 0.400 "Grüß 0.900',
        'day_1/talk 1 1.500 0.500 dich!" 0.750',
    ]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.audio.chunks import MAX_CHUNK_SECONDS, chunks_of

PARTS = st.lists(st.tuples(st.booleans(), st.integers(1, 300_000)), min_size=1, max_size=8)


@given(PARTS, st.sampled_from([160, 320, 1280]), st.floats(0.5, 40), st.integers(1, 9))
def test_the_chunks_own_frames_make_up_the_recording(parts, hop, usual_seconds, blocks):
    is_sound = np.repeat(*zip(*parts, strict=True))
    audio = (is_sound * (1 + np.arange(len(is_sound)) % 9_973)).astype("f4")
    found = []
    for samples, own in chunks_of(np.array_split(audio, blocks), hop, usual_seconds):
        assert samples is None or 0 < len(samples) <= MAX_CHUNK_SECONDS * 16_000
        end = None if own.stop is None else own.stop * hop
        found.append(np.zeros(end) if samples is None else samples[own.start * hop : end])
    np.testing.assert_array_equal(np.concatenate(found), audio)


def test_each_take_between_digital_silences_is_its_own_chunk():
    takes = [np.full(320 * frames, 0.1, "f4") for frames in (100, 30, 170)]
    audio = np.concatenate([part for take in takes for part in (take, np.zeros(8_000, "f4"))])
    samples = [chunk.audio for chunk in chunks_of([audio], 320, 5) if chunk.audio is not None]
    assert list(map(len, samples)) == list(map(len, takes))


def test_a_cut_is_placed_in_the_pause():
    audio = np.full(14 * 16_000, 0.3, "f4")
    audio[6 * 16_000 : 7 * 16_000] = 0.01
    first = next(chunks_of([audio], 320, 10))
    assert 6 < first.own.stop * 320 / 16_000 < 7

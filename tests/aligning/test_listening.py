from pathlib import Path

import numpy as np

from earsmith.aligning.listening import PLAYED_CLIPS, LeastCertainClips
from earsmith.aligning.records import Clip


def test_the_least_certain_clips_of_all_recordings_get_their_own_samples():
    audio, least_certain = np.arange(50 * 16_000, dtype="f4"), LeastCertainClips()
    for sign, name in ((1, "a"), (-1, "b")):
        clips = [Clip(n, n + 0.5, "", (50 - n + sign / 4) / 60, "", []) for n in range(50)]
        least_certain.offer(Path(name), name, clips)
        least_certain.take_audio(Path(name), np.array_split(sign * audio, 137))
    played = least_certain.with_audio()
    assert len(played) == PLAYED_CLIPS
    assert [(one.name, one.clip.start) for one in played[:3]] == [("b", 49), ("a", 49), ("b", 48)]
    for one in played:
        expected = audio[one.clip.start * 16_000 :][:8_000] * (1 if one.name == "a" else -1)
        assert np.array_equal(one.audio, expected)

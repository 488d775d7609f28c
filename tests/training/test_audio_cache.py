import numpy as np
import pytest

from earsmith.launch.topology import RankInfo
from earsmith.parallel.process_group import ProcessGroup
from earsmith.store.reader import Clips, Store
from earsmith.training import audio_cache
from earsmith.training.audio_cache import AudioCache


@pytest.mark.parametrize(("room", "kept"), [(1.1, (1, 1)), (0.5, (0.3, 0.7)), (0.1, (0, 0))])
def test_what_fits_is_decoded_once_and_sounds_the_same(store, monkeypatch, room, kept):
    clips, decoded, decode = Store(store).split("train"), [], Clips.audio
    monkeypatch.setattr(audio_cache, "MOST_BYTES", room * 2 * int(clips.samples.sum()))
    monkeypatch.setattr(Clips, "audio", lambda *given: decoded.append(1) or decode(*given))
    cache = AudioCache(clips, ProcessGroup(RankInfo()))
    first, filling_seconds = list(map(cache.audio, range(len(clips)))), cache.filling_seconds
    second = list(map(cache.audio, range(len(clips))))
    assert cache.filling_seconds == filling_seconds and (filling_seconds > 0) == (kept[1] > 0)
    assert kept[0] <= 2 - len(decoded) / len(clips) <= kept[1]
    for clip, audio in enumerate(first):
        assert np.array_equal(audio, second[clip])
        assert np.array_equal(audio, decode(clips, clip))  # The store has 16 bits.


@pytest.mark.parametrize("level", [0, 1e-6, 1, 30_000])
def test_audio_of_any_level_keeps_fifteen_bits(store, monkeypatch, level):
    clips = Store(store).split("train")
    audio = (level * np.sin(np.arange(clips.samples[0]))).astype(np.float32)
    monkeypatch.setattr(Clips, "audio", lambda *_: audio)
    cache = AudioCache(clips, ProcessGroup(RankInfo()))
    cache.audio(0)[:] = 5  # A caller's copy is its own.
    assert cache.has(0)
    assert np.abs(cache.audio(0) - audio).max() <= level * 2**-14.9

"""The release stored these files as they came, and measured them otherwise than today."""

import numpy as np
from recordings import encoded, pitches, saved
from support import index_of, tone, write_files

import earsmith
from earsmith.checksums import Verification
from earsmith.store.reader import Store
from earsmith.store.verifying import verify_store


def test_a_released_store_gives_every_clip_whole_at_its_indexed_length(release, tmp_path):
    def joined(*rates):
        parts = zip((300, 700), rates, strict=True)
        return b"".join(saved(tone(2, h, rate), rate, format="MP3") for h, rate in parts)

    first, second = tone(2, 310, 48_000), tone(2, 710, 48_000)
    both, mp3 = np.concatenate([first, second]), saved(first, 48_000, format="MP3")
    files = {
        "slower.mp3": joined(44_100, 22_050),
        "faster.mp3": joined(22_050, 44_100),
        "gap.webm": encoded("webm", "libopus", both, shift=lambda time: 5 * (time >= 2)),
        "tracks.mp4": encoded("mp4", "aac", first, second, default=1),
        "short.mp3": mp3[: len(mp3) * 2 // 3],
    }
    texts = {f"{name.split('.')[0]}.txt": "yes" for name in files}
    release.prepare(write_files(tmp_path / "c", files | texts), tmp_path / "s", language="en")
    verify_store(tmp_path / "s", found := Verification())
    assert found.faults == []
    assert earsmith.prepare(tmp_path / "c", tmp_path / "s", language="en")["clips"] == len(files)
    store, index = Store(tmp_path / "s"), index_of(tmp_path / "s")
    clips = {row["path"]: store.audio(number) for number, row in enumerate(index)}
    assert {path: len(clips[path]) for path in files} == {r["path"]: r["samples"] for r in index}
    assert pitches(clips["slower.mp3"], 1, 3.5) == [300, 700]
    assert pitches(clips["gap.webm"], 1, 3.5) == [310, 710]
    assert pitches(clips["tracks.mp4"], 1) == [310]
    # Its two equal halves share the 3 s that the release measured, and neither is cut.
    assert pitches(clips["faster.mp3"], 1.2, 1.7) == [400, 930]

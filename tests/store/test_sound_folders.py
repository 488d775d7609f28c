import shutil

import numpy as np
import pytest
import soundfile
from support import tone, write_clip, write_files

from earsmith.audio.decode import AudioError
from earsmith.audio.responses import direct_path
from earsmith.errors import UserError
from earsmith.store import sound_folders
from earsmith.store.sound_folders import SoundFolder


def taken(kind, path):
    return {file.name: found for file, found in SoundFolder(kind, path).read()}


def seconds_of(sounds):
    return [round(len(sound) / 16_000, 2) for sound in sounds]


def test_an_untidy_folder_gives_its_sounds_and_names_what_it_cannot(tmp_path):
    write_files(
        tmp_path, {"README": "x", "a/LICENSE.txt": "x", "._b.wav": "x", "bad.wav": "x" * 99}
    )
    write_clip(tmp_path / "a/b/short.FLAC", 0.2, 44_100, format="FLAC")
    write_clip(tmp_path / "a/low.ogg", 1, 8_000)
    soundfile.write(tmp_path / "right.wav", np.stack([0 * tone(), tone()], 1), 16_000)
    soundfile.write(tmp_path / "late.wav", np.pad(tone(), (48_000, 0)), 16_000)
    soundfile.write(tmp_path / "silent.wav", np.full((9_000, 2), 0.1), 16_000)
    (tmp_path / "gone.wav").symlink_to("nowhere")
    found = taken("noise", tmp_path)
    faults = {name: str(found.pop(name)) for name in ("bad.wav", "silent.wav", "gone.wav")}
    assert "damaged" in faults["bad.wav"] and faults["silent.wav"] == "it is silent"
    lengths = {name: seconds_of(sounds) for name, sounds in found.items()}
    assert lengths == {"short.FLAC": [0.2], "low.ogg": [1], "right.wav": [1], "late.wav": [1]}


def test_a_large_folder_gives_a_bounded_part_from_all_over_wherever_it_lies(tmp_path, monkeypatch):
    monkeypatch.setattr(sound_folders, "MOST_SECONDS", 6)
    monkeypatch.setattr(sound_folders, "LEAST_SHARE_SECONDS", 0.5)
    for number in range(40):
        write_clip(tmp_path / "here" / "ab"[number // 20] / f"{'ab'[number // 20]}{number}.wav")
    found = taken("noise", tmp_path / "here")
    assert [seconds_of(sounds) for sounds in found.values()] == [[0.5]] * 12
    assert {name[0] for name in found} == {"a", "b"}
    copy = shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert list(taken("noise", copy)) == list(found)


def test_one_long_file_is_cut_into_pieces_and_ends_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sound_folders, "MOST_SECONDS", 14)
    monkeypatch.setattr(sound_folders, "PIECE_SECONDS", 4)
    found = taken("noise", write_clip(tmp_path / "long.wav", 30))
    assert seconds_of(found["long.wav"]) == [4, 4, 6]


def test_a_response_loses_its_delay_and_its_empty_tail_and_a_noise_is_no_response(tmp_path):
    hiss = np.random.default_rng(0).standard_normal(144_000) / 20
    response = np.pad(hiss * np.exp(-np.arange(144_000) / 2_400), (9_000, 0))
    response[9_000] = 0.9
    soundfile.write(tmp_path / "room.wav", np.stack([response, -response], 1), 48_000)
    soundfile.write(tmp_path / "fan.wav", hiss, 16_000)
    soundfile.write(tmp_path / "hum.wav", tone(), 16_000)
    found = taken("rooms", tmp_path)
    (room,) = found.pop("room.wav")
    assert direct_path(room) == 16 and 0.2 < len(room) / 16_000 < 0.3
    assert [type(fault) for fault in found.values()] == [AudioError] * 2


@pytest.mark.parametrize(
    ("kind", "files", "message"),
    [
        ("noise", {}, "does not exist. Give --noise"),
        ("noise", {"README.md": "x"}, "holds no audio files"),
        ("noise", {"a.wav": ""}, "a.wav: the file is empty"),
        ("rooms", {"a.wav": None}, "does not die away.*Give --rooms"),
    ],
)
def test_a_folder_with_nothing_to_take_is_refused(tmp_path, kind, files, message):
    with pytest.raises(UserError, match=message):
        SoundFolder(kind, write_files(tmp_path / "folder", files)).check()

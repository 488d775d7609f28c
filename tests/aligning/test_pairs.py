import unicodedata

import pytest
from support import write_files

from earsmith import UserError
from earsmith.aligning.pairs import find_pairs


def pairing_of(folder, names, sources=(".",), language=None):
    write_files(folder, dict.fromkeys(names, "x"))
    return find_pairs([folder / source for source in sources], folder / "out", language)


def names_in(pairing):
    return [(pair.recording.name, pair.transcript.name) for pair in pairing.pairs]


@pytest.mark.parametrize(
    ("transcripts", "language", "expected"),
    [
        ("TALK.Txt", None, "TALK.Txt"),
        ("talk.mp4.txt", None, "talk.mp4.txt"),
        ("talk.de.vtt", None, "talk.de.vtt"),
        ("talk.txt talk.vtt talk.srt", None, "talk.srt"),
        ("talk.srt talk.TextGrid talk.eaf", None, "talk.eaf"),
        ("talk.txt talk.en.srt", None, "talk.txt"),
        ("talk.de.srt talk.de.vtt", None, "talk.de.srt"),
        ("talk.ger.vtt talk.en.srt", "de", "talk.ger.vtt"),
        ("talk.de-orig.vtt talk.de.vtt talk.de-AT.vtt", "de", "talk.de.vtt"),
        ("talk.kab.srt talk.fr.srt talk.shi.srt", "kab", "talk.kab.srt"),
    ],
)
def test_a_recording_gets_its_best_transcript(tmp_path, transcripts, language, expected):
    pairing = pairing_of(tmp_path, ["talk.mp4", *transcripts.split()], language=language)
    assert names_in(pairing) == [("talk.mp4", expected)]
    assert {path.name for path in pairing.unused} == set(transcripts.split()) - {expected}


def test_several_languages_need_a_choice_and_do_not_stop_the_others(tmp_path):
    names = ["a.mp3", "a.de.srt", "a.en.vtt", "b.mp3", "b.txt"]
    pairing = pairing_of(tmp_path, names)
    assert names_in(pairing) == [("b.mp3", "b.txt")]
    assert "a.de.srt, a.en.vtt. Say which language" in pairing.faults[tmp_path / "a.mp3"]
    assert names_in(pairing_of(tmp_path, names, ["a.en.vtt"])) == [("a.mp3", "a.en.vtt")]


def test_a_translation_is_not_taken_for_a_transcript(tmp_path):
    pairing = pairing_of(tmp_path, ["a.mp3", "a.en.srt"], language="de")
    assert "another language than de" in pairing.unused[tmp_path / "a.mp3"]


def test_names_with_dots_and_accents_find_their_own_text(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café.wav")
    names = ["ep.mp3", "ep.2.txt", "ep.one.mp3", "ep.one.txt", decomposed, "café.txt", "._ep.txt"]
    pairing = pairing_of(tmp_path, names)
    assert names_in(pairing) == [(decomposed, "café.txt"), ("ep.one.mp3", "ep.one.txt")]
    assert {path.name for path in pairing.unused} == {"ep.mp3", "ep.2.txt"}


def test_a_recording_counts_once_however_it_is_named_or_copied(tmp_path):
    write_files(tmp_path, {"a.wav": "larger", "a.mp4": "the largest of all"})
    pairing = pairing_of(tmp_path, ["a.mp3", "a.txt"], [".", "a.txt", "a.wav", "."])
    assert names_in(pairing) == [("a.wav", "a.txt")]
    assert {path.name for path in pairing.unused} == {"a.mp3", "a.mp4"}


def test_one_recording_and_one_transcript_are_a_pair_whatever_their_names(tmp_path):
    names = ["audio/a.mp3", "texts/book.txt"]
    assert names_in(pairing_of(tmp_path, names, names)) == [("a.mp3", "book.txt")]


@pytest.mark.parametrize("sources", [["."], ["x", "y"], ["x/1.mp3", "y/1.txt"]])
def test_recordings_of_one_name_keep_apart(tmp_path, sources):
    pairing = pairing_of(tmp_path, ["x/1.mp3", "x/1.txt", "y/1.mp3", "y/1.txt"], sources)
    assert [pair.name for pair in pairing.pairs] == ["x/1", "y/1"]


def test_a_missing_source_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"gone\.mp3 does not exist"):
        pairing_of(tmp_path, [], ["gone.mp3"])

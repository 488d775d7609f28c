import pytest
from transcripts import eaf, read, short_textgrid, turns

from earsmith import UserError

SENTENCES = [(0, 2, 'Say "yes" ! now'), (2, 3, ""), (3, 5, "It is [cough] 2 km")]
SPOKEN = [("", 'Say "yes" ! now'), ("", "It is 2 km")]
WORDS = [(0, 1, "say"), (1, 1.5, "yes"), (1.5, 2, "now"), (2, 3, "sil"), (3, 4, "it"), (4, 5, "is")]
SPANISH = [(0, 2, "Di que sí"), (3, 5, "Son dos kilómetros")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_textgrid_gives_its_intervals_with_their_times(tmp_path, encoding):
    content = short_textgrid({"Tier 1": SENTENCES}).replace("\n", "\r\n").encode(encoding)
    passages = read(tmp_path, "a.TextGrid", content)
    assert turns(passages) == SPOKEN
    assert passages[1][1:4] == ("tier Tier 1, interval 3", 3, 5)


@pytest.mark.parametrize(
    "others",
    [
        {"words": WORDS, "phones": [(0, 2, "s"), (3, 5, "ey")]},
        {"words": WORDS[:1]},
        {"Free translation": SPANISH},
        {"bell": [(1.5, "ding dong")]},
    ],
)
def test_other_tiers_beside_the_sentences_are_not_read(tmp_path, others, capsys):
    assert turns(read(tmp_path, "a.textgrid", short_textgrid(others | {"A": SENTENCES}))) == SPOKEN
    assert f"read from A, and not from {', '.join(others)}." in capsys.readouterr().err


def test_a_tier_of_words_is_joined_between_its_pauses(tmp_path):
    passages = read(tmp_path, "a.TextGrid", short_textgrid({"Ann - words": WORDS}))
    assert turns(passages) == [("Ann", "say yes now"), ("Ann", "it is")]


def test_speakers_tiers_are_merged_by_time(tmp_path):
    tiers = {"Ann": [(0, 2, "How are you?"), (4, 6, "Me too.")], "Bo": [(1.8, 4, "Very well.")]}
    assert turns(read(tmp_path, "a.TextGrid", short_textgrid(tiers))) == [
        ("Ann", "How are you?"),
        ("Bo", "Very well."),
        ("Ann", "Me too."),
    ]


def test_two_tiers_over_the_same_time_need_a_choice(tmp_path):
    content = short_textgrid({"english": SENTENCES, "spanish": SPANISH})
    with pytest.raises(UserError, match=r'english \("Say.*spanish \("Di que sí"\).*--tier'):
        read(tmp_path, "a.TextGrid", content)
    assert turns(read(tmp_path, "a.TextGrid", content, tiers=["eng*"])) == SPOKEN
    with pytest.raises(UserError, match=r"no words in a tier named french.*english"):
        read(tmp_path, "a.TextGrid", content, tiers=["french"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: text.rindex("\n")], "is cut short"),
        (lambda text: text.replace('""yes""', '"yes"'), "line 15, has a string where a number"),
        (lambda text: text.replace("60\n3\n", "60\n2\n"), "line 19, goes on after its last tier"),
        (lambda text: text.replace('"TextGrid"', '"Pitch 1"'), "is not a TextGrid"),
        (lambda _: "ooBinaryFile\x08TextGrid", "binary form"),
    ],
)
def test_a_damaged_textgrid_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.TextGrid", change(short_textgrid({"A": SENTENCES})))


def test_elan_gives_participants_and_not_what_depends_on_their_tiers(tmp_path):
    content = eaf(
        ('TIER_ID="one" PARTICIPANT="Ann"', [(0, 2, "Salt & pepper"), (4, 6, "No thanks")]),
        ('TIER_ID="Spanish" PARENT_REF="one"', [("No thanks", "No gracias")]),
        ('TIER_ID="two" PARTICIPANT="Bo"', [(0.2, 5, "Have some more")]),
        ('TIER_ID="hands" LINGUISTIC_TYPE_REF="gesture"', [(7, 8, "points left")]),
    )
    assert turns(read(tmp_path, "a.eaf", content)) == [
        ("Ann", "Salt & pepper"),
        ("Bo", "Have some more"),
        ("Ann", "No thanks"),
    ]


def test_a_transcription_under_a_tier_of_references_takes_its_times(tmp_path):
    content = eaf(
        ('TIER_ID="ref@A"', [(1, 2, "story.001"), (3, 4, "story.002")]),
        ('TIER_ID="tx@A" PARENT_REF="ref@A"', [("story.001", "Mun lean"), ("story.002", "Na de")]),
        ('TIER_ID="English@A" PARENT_REF="ref@A"', [("story.001", "I am"), ("story.002", "So")]),
        ('TIER_ID="word@A" PARENT_REF="tx@A"', [("Mun lean", "Mun"), ("Mun lean", "lean")]),
    )
    assert read(tmp_path, "a.eaf", content) == [
        ("Mun lean", "tier tx@A, annotation 1", 1, 2, "A"),
        ("Na de", "tier tx@A, annotation 2", 3, 4, "A"),
    ]


def test_unaligned_slots_lie_between_their_neighbours_on_the_recordings_clock(tmp_path):
    header = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/a%20b.wav" TIME_ORIGIN="10000"/>'
    content = eaf(('TIER_ID="A"', [(1, None, "So then"), (None, 4, "we left")]), header=header)
    passages = read(tmp_path, "a b.eaf", content, recording_name="a b.wav")
    assert [(one.text, one.start, one.end) for one in passages] == [
        ("So then", 11, 14),
        ("we left", 11, 14),
    ]


def test_an_entity_is_never_expanded(tmp_path):
    (other := tmp_path / "other.txt").write_text("not for the corpus")
    declaration = f'?><!DOCTYPE a [<!ENTITY x SYSTEM "{other.as_uri()}">]>'
    content = eaf(('TIER_ID="A"', [(1, 2, "word")])).replace("?>", declaration)
    with pytest.raises(UserError, match="declares a document type"):
        read(tmp_path, "a.eaf", content.replace(">word<", ">&x;<"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (eaf(('TIER_ID="A"', [(1, 2, "word")]))[:-30], "line 12"),
        (eaf(('TIER_ID="A"', [("gone", "word")])), "gone is missing"),
        (eaf(('TIER_ID="A"', [("word", "word")])), "depends on itself"),
        ("<html/>", "no ANNOTATION_DOCUMENT"),
    ],
)
def test_a_damaged_elan_file_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=f"not a whole ELAN file.*{message}"):
        read(tmp_path, "a.eaf", content)

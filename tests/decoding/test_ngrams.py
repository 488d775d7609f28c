import bz2
import gzip
import os
import random

import pytest
from support import IN_CI, WITHOUT_TORCH, index_of, run_cli, shared

import earsmith
from earsmith.decoding import lm_cache
from earsmith.decoding.lm_cache import open_lm
from earsmith.decoding.ngrams import ROOT, START, advance


def random_sentences(seed, count, words="a b c d e f g h i j k l m n o p"):
    chance, words = random.Random(seed), words.split()
    weights = [1 / place for place in range(1, len(words) + 1)]
    return [" ".join(chance.choices(words, weights, k=chance.randint(1, 9))) for _ in range(count)]


def built(folder, sentences, **options):
    (folder / "text.txt").write_text("\n".join(sentences))
    earsmith.lm(folder / "text.txt", folder / "lm.arpa", language="en", **options)
    return open_lm(folder / "lm.arpa")


def kenlm_scores(path, words, sentences):
    if not IN_CI:
        pytest.importorskip("flashlight")
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    ids = {word: at for at, word in enumerate(dict.fromkeys(words))}
    model = KenLM(str(path), Dictionary(list(ids)))
    for sentence in sentences:
        state, total = model.start(False), 0.0
        for word in sentence.split():
            state, score = model.score(state, ids[word])
            total += score
        yield total + model.finish(state)[1]


@pytest.mark.parametrize("count", [1, 3, 400])
@pytest.mark.parametrize(
    "options",
    [{"order": 2}, {"order": 6}, {"order": 4, "prune": [0, 1, 2]}, {"order": 3, "max_words": 5}],
)
def test_each_context_sums_to_one_and_kenlm_agrees(tmp_path, count, options):
    model = built(tmp_path, random_sentences(count, count), **options)
    words = [at for at in range(len(model.words)) if at != START]
    for context in range(ROOT, len(model.trie.backoff)):
        total = sum(10 ** advance(model.trie, context, word)[0] for word in words)
        assert total == pytest.approx(1, abs=1e-4)
    unseen = [*random_sentences(99, 30), "a zebra b"]
    theirs = kenlm_scores(tmp_path / "lm.arpa", " ".join(unseen).split(), unseen)
    ours = [sum(model.log10(sentence.split())) for sentence in unseen]
    assert ours == pytest.approx(list(theirs), abs=1e-4)


def test_a_bigram_worked_by_hand(tmp_path):
    model = built(tmp_path, ["a b", "a b", "a c"], order=2)
    # Distinct words before a, b, c, </s>: 1, 1, 1, 2. Discounts of 0.5, 1 and 1.5 free half of the
    # mass, which five words share.
    unigram_b = 0.5 / 5 + 0.5 / 5
    assert 10 ** model.log10(["a", "b"])[1] == pytest.approx(1 / 3 + 1.5 / 3 * unigram_b, 1e-4)


def test_discounts_are_estimated_from_the_counts_of_counts(tmp_path):
    times = {"a": 1, "b": 1, "c": 1, "d": 1, "e": 2, "f": 2, "g": 3, "h": 4}
    model = built(tmp_path, [word for word in times for _ in range(times[word])], order=2)
    # The bigrams have n1 to n4 of 8, 4, 2 and 2, so Y is 0.5 and the discounts are 0.5, 1.25 and 1.
    freed_after_start = (4 * 0.5 + 2 * 1.25 + 2 * 1) / 15
    assert 10 ** model.trie.backoff[START + 1] == pytest.approx(freed_after_start, 1e-4)


def test_pruning_drops_the_ngrams_at_or_below_the_threshold(tmp_path):
    built(tmp_path, ["a b", "a b", "a c"], order=2, prune=[0, 1])
    bigrams = (tmp_path / "lm.arpa").read_text().partition("\\2-grams:")[2]
    kept = {line.split("\t")[1] for line in bigrams.splitlines() if "\t" in line}
    assert kept == {"<s> a", "a b", "b </s>"}


def test_perplexity_is_that_of_the_written_file_and_held_out_sentences_stay_out(store, tmp_path):
    texts = {s: [r["text"] for r in index_of(store) if r["split"] == s] for s in ("dev", "test")}
    (tmp_path / "leak.txt").write_text("\n".join(text.upper() + "!" for text in texts["test"]))
    result = earsmith.lm(store, tmp_path / "a.arpa")
    leaky = earsmith.lm([store, tmp_path / "leak.txt"], tmp_path / "b.arpa")
    assert leaky["kept_out"] == result["kept_out"] + 8
    assert (tmp_path / "a.arpa").read_bytes() == (tmp_path / "b.arpa").read_bytes()
    model = open_lm(tmp_path / "a.arpa")
    known = [
        score
        for words in map(str.split, texts["dev"])
        for word, score in zip([*words, "</s>"], model.log10(words), strict=True)
        if word in model.words
    ]
    assert result["perplexity"] == pytest.approx(10 ** (-sum(known) / len(known)), 1e-3)


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        bz2.compress,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, saved):
    data = "Grüße an 2 Bären.\n\nBären grüßen nicht\n".encode()
    for name, content in (("plain", data), ("other", saved(data))):
        (tmp_path / f"{name}.txt").write_bytes(content)
        earsmith.lm(tmp_path / f"{name}.txt", tmp_path / f"{name}.arpa", language="de")
    assert (tmp_path / "other.arpa").read_bytes() == (tmp_path / "plain.arpa").read_bytes()
    assert "grüße an zwei bären" in (tmp_path / "plain.arpa").read_text()


@pytest.mark.parametrize("name", ["turtle.lm", "100.lm.gz"])
def test_other_tools_files_are_read_and_cached(tmp_path, name):
    (path := tmp_path / name).write_bytes(shared(f"arpa/{name}").read_bytes())
    model = open_lm(path)
    text = (gzip.decompress if name.endswith("gz") else bytes)(path.read_bytes()).decode()
    rows = [line.split() for line in text.split("\\2-grams:")[-1].split("\\")[0].splitlines()]
    for log10, first, second, *_ in filter(None, rows):
        state = 1 + model.words.index(first)
        assert advance(model.trie, state, model.words.index(second))[0] == pytest.approx(
            float(log10)
        )
    cache = tmp_path / f"{name}.earsmith"
    written = cache.stat().st_mtime_ns
    assert open_lm(path).words == model.words
    assert cache.stat().st_mtime_ns == written
    cache.write_bytes(cache.read_bytes()[:500])
    assert open_lm(path).words == model.words


def test_a_damaged_cache_is_made_again(tmp_path):
    def contents(model):
        return model.digest, list(model.words), [array.tolist() for array in model.trie]

    expected, chance = contents(built(tmp_path, random_sentences(0, 50))), random.Random(0)
    whole = (cache := tmp_path / "lm.arpa.earsmith").read_bytes()
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        cache.write_bytes(damaged)
        assert contents(open_lm(tmp_path / "lm.arpa")) == expected


def test_a_large_file_that_keeps_its_size_and_date_is_still_seen_to_change(tmp_path, monkeypatch):
    monkeypatch.setattr(lm_cache, "_TRUST_STAMP_BYTES", 0)
    built(tmp_path, ["a q"])
    before = (path := tmp_path / "lm.arpa").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        path.write_text(path.read_text().replace("q", "z"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "z" in open_lm(path).words


def test_a_changed_file_is_not_served_from_the_cache(tmp_path):
    assert "b" in built(tmp_path, ["a b"]).words
    assert "b" not in built(tmp_path, ["a c"]).words


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x.scorer", lambda _: b"mmap lm http://kheafield.com/code format 5\n\0", "DeepSpeech"),
        ("x.bin", lambda _: b"mmap lm http://kheafield.com/code format 5\n\0", "KenLM binary"),
        ("x.arpa", lambda data: data[: len(data) // 2], "x.arpa"),
        ("x.arpa", lambda data: gzip.compress(data)[:-50], "x.arpa"),
        ("x.txt", lambda _: b"just some text\n", "earsmith lm"),
    ],
)
def test_what_is_no_whole_arpa_file_is_named(arpa, tmp_path, name, change, message):
    (tmp_path / name).write_bytes(change(arpa.read_bytes()))
    with pytest.raises(earsmith.UserError, match=message):
        open_lm(tmp_path / name)


def test_the_command_needs_no_pytorch_and_overwrites_no_text(store, tmp_path):
    done = run_cli("lm", store, "-o", tmp_path / "lm.arpa.gz", launcher=WITHOUT_TORCH)
    assert "perplexity" in done.stdout
    (text := tmp_path / "text.txt").write_text("some words")
    with pytest.raises(earsmith.UserError, match="no ARPA"):
        earsmith.lm(text, text)
    assert text.read_text() == "some words"

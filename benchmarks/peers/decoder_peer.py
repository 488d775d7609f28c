"""Tune a peer's beam search on dev, then time it on test. It keeps its own default pruning.

python decoder_peer.py pyctcdecode|flashlight-text FOLDER
"""

import json
import sys
import time
from itertools import groupby, product
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein


def pyctcdecode(job):
    from pyctcdecode import build_ctcdecoder

    has_subwords = max(map(len, job["tokens"])) > 1
    labels = [token.replace(" ", "▁") if has_subwords else token for token in job["tokens"]]
    decoder = build_ctcdecoder(labels, job["lm"], list(job["spellings"]))

    def with_weights(alpha, ratio):
        decoder.reset_params(alpha=alpha, beta=alpha * ratio)
        return lambda scores: decoder.decode(scores, beam_width=job["width"])

    return with_weights


def flashlight(job):
    from flashlight.lib.text import decoder as search
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    tokens, words = job["tokens"], [*job["spellings"], "<unk>"]
    has_subwords = max(map(len, tokens)) > 1
    space = 0 if has_subwords else tokens.index(" ")
    model, trie = KenLM(job["lm"], Dictionary(words)), search.Trie(len(tokens), space)
    for at, spelling in enumerate(job["spellings"].values()):
        score = model.score(model.start(False), at)[1]
        trie.insert(spelling + [space] * (not has_subwords), at, score)
    trie.smear(search.SmearingMode.MAX)

    def with_weights(alpha, ratio):
        weight, ctc = alpha * np.log(10), search.CriterionType.CTC
        options = search.LexiconDecoderOptions(
            job["width"], 16, 25.0, weight, alpha * ratio, -np.inf, 0.0, False, ctc
        )
        decoder = search.LexiconDecoder(options, trie, model, space, 0, len(words) - 1, [], False)

        def decode(scores):
            if not has_subwords:  # Each word of the lexicon ends in a space.
                ending = np.full((1, len(tokens)), -20, np.float32)
                ending[0, [0, space]] = 0
                scores = np.concatenate([scores, ending])
            best = decoder.decode(scores.ctypes.data, *scores.shape)[0]
            return "".join(tokens[token] for token, _ in groupby(best.tokens) if token >= 0)

        return decode

    return with_weights


def main(peer, folder):
    job = json.loads(Path(folder, "job.json").read_text())
    dev, test = (list(np.load(Path(folder, f"{name}.npz")).values()) for name in ("dev", "test"))
    with_weights = {"pyctcdecode": pyctcdecode, "flashlight-text": flashlight}[peer](job)

    def errors(weights):
        pairs = zip(job["said"]["dev"], map(with_weights(*weights), dev), strict=True)
        return sum(Levenshtein.distance(said.split(), heard.split()) for said, heard in pairs)

    decode = with_weights(*min(product((0.2, 0.5, 1.0), (0, 3)), key=errors))
    passes, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < job["timed_seconds"]:
        heard, passes = list(map(decode, test)), passes + 1
    print(json.dumps({"seconds": seconds / passes, "heard": heard}))


if __name__ == "__main__":
    main(*sys.argv[1:])

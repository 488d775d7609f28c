"""What fine-tuning Whisper with default settings gains, and whether the model stays usable.

python benchmarks/whisper_accuracy.py ../shared/data/common-voice/fa --joined
python benchmarks/whisper_accuracy.py ../shared/data/speechocean --language en \
    --other ../shared/data/LibriSpeech/test-other

`--joined` plays the test clips as one recording, to earsmith and to the model's export in
faster-whisper with that library's defaults. `--other` is other speech in the same language, on
which the share of transcripts that are still cased, punctuated sentences is counted.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import EARSMITH, WORK, hardware, measure

import earsmith
from earsmith.runs.metrics import read_metrics
from earsmith.scoring.metric import describe_rates, rates_in
from earsmith.scoring.rates import count_errors
from earsmith.store.reader import Store
from earsmith.text.written import SENTENCE_ENDS


class EvaluationClock(earsmith.Callback):
    """An evaluation lasts from the step before it to its own event."""

    seconds = 0.0

    def on_step(self, event):
        self.last_step = time.perf_counter()

    def on_evaluation(self, event):
        self.seconds += time.perf_counter() - self.last_step


def score_joined(run, store, exported):
    from faster_whisper import WhisperModel

    test = Store(store).split("test")
    audio = np.concatenate(list(map(test.audio, range(len(test)))))
    reference = " ".join(test.column("text").to_pylist())
    measure([*EARSMITH, "export", run, "-o", exported, "--format", "ctranslate2"])
    segments = list(WhisperModel(str(exported)).transcribe(audio)[0])
    texts = {
        "earsmith": earsmith.load(run).transcribe(audio)["text"],
        f"faster-whisper ({len(segments)} segments)": " ".join(one.text for one in segments),
    }
    for runtime, text in texts.items():
        counts = count_errors(reference, test.store.normaliser(text))
        print(f"{len(test)} clips joined, {runtime}: WER {counts.wer:.1%}, CER {counts.cer:.1%}")


def is_sentence(text):
    bare = text.strip("\"'")
    is_cased = bare[:1].isupper() and not bare.isupper()
    return is_cased and bare[-1] in SENTENCE_ENDS


def score_other(models, corpus, language):
    files = sorted(path for path in Path(corpus).rglob("*") if path.suffix in (".flac", ".mp3"))
    for name, model in models.items():
        texts = [one["text"] for one in earsmith.transcribe(model, files, language=language)]
        share, commas = np.mean(list(map(is_sentence, texts))), np.mean(["," in t for t in texts])
        rates = rates_in(earsmith.evaluate(model, corpus, split="all", language=language))
        print(
            f"{name}, on {len(texts)} other clips: {share:.0%} are sentences, {commas:.0%} have "
            f"a comma, {describe_rates(rates)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--language")
    parser.add_argument("--joined", action="store_true")
    parser.add_argument("--other")
    parser.add_argument("--keep", help="a folder in which to keep the run and its export")
    given = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        run, clock = Path(given.keep or scratch, "run"), EvaluationClock()
        options = {"model": given.model, "budget": given.budget, "language": given.language}
        started = time.perf_counter()
        earsmith.train(given.corpus, run, callbacks=clock, **options)
        seconds = time.perf_counter() - started
        steps = [line for line in read_metrics(run / "metrics.jsonl") if "loss" in line]
        print(
            f"{len(steps)} steps; {seconds:.0f} s, {clock.seconds / seconds:.1%} of it evaluating"
        )
        models = {"as published": given.model, "tuned": run}
        for name, model in models.items():
            print(
                f"{name}: test {describe_rates(rates_in(earsmith.evaluate(model, run / 'data')))}"
            )
        if given.joined:
            score_joined(run, run / "data", run.with_name("export"))
        if given.other:
            score_other(models, given.other, given.language)
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main()

"""`demo`: the whole path on synthetic speech, with no network."""

import json
from pathlib import Path
from typing import cast

from earsmith.commands.evaluate import evaluate
from earsmith.commands.export import export
from earsmith.commands.lm import lm
from earsmith.commands.prepare import prepare
from earsmith.commands.report import report
from earsmith.commands.train import train
from earsmith.commands.transcribe import transcribe
from earsmith.console import note
from earsmith.errors import UserError, require_extra
from earsmith.inference.results import EvaluationResult
from earsmith.inference.transcript_formats import FileTranscript
from earsmith.launch.request import TrainResult
from earsmith.remote.places import local_path
from earsmith.synthesis.corpus import synthesise_corpus

CLIPS = {"train": 1_000, "dev": 60, "test": 100}
MARKER = "README.txt"
_ABOUT = "Made by `earsmith demo`. The speech in corpus/ is synthetic, from espeak-ng.\n"


class DemoTranscript(FileTranscript):
    said: str


class DemoResult(TrainResult, total=False):
    test: EvaluationResult
    test_with_lm: EvaluationResult
    transcripts: list[DemoTranscript]
    export: str
    report: str


def demo(folder: str | Path = "earsmith-demo", *, budget: str | float = "100s") -> DemoResult:
    """Train, score and export a small model on synthetic speech, all inside `folder`.

    The result is that of `train`. Once that has finished, it also has `test` and `test_with_lm`
    (from `evaluate`), `transcripts`, and the paths `export` and `report`. `budget` is how long the
    model trains, on two processes.
    """
    for module in ("espeakng_loader", "torch", "matplotlib", "onnxscript", "onnxruntime"):
        require_extra(module, "demo", "The demo")
    folder = local_path(folder, "The demo's folder")
    corpus, store, run, marker = (folder / name for name in ("corpus", "store", "run", MARKER))
    if any(folder.glob("*")) and not (marker.is_file() and marker.read_bytes() == _ABOUT.encode()):
        raise UserError(f"{folder} holds other files. Name a new or empty folder for the demo.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(_ABOUT)

    note("[1/5] Synthesising short commands in many voices. This speech is synthetic.")
    if not (corpus / "test.jsonl").exists():
        synthesise_corpus(corpus, **CLIPS)
    note("\n[2/5] Preparing the corpus")
    prepare(corpus, store, language="en")
    note("\n[3/5] Training on two processes")
    settings = {"evaluation.report": False}
    trained = train(
        store, run, model="conformer", budget=budget, procs=2, device="cpu", settings=settings
    )
    result = cast(DemoResult, trained)
    if result["state"] != "finished":
        return result
    note("\n[4/5] Scoring and transcribing voices and sentences that training never heard")
    rows = [json.loads(line) for line in (corpus / "test.jsonl").read_text().splitlines()[:3]]
    transcripts = transcribe(run, [corpus / row["audio_filepath"] for row in rows], device="cpu")
    result["transcripts"] = [
        {**transcript, "said": row["text"]}
        for transcript, row in zip(transcripts, rows, strict=True)
    ]
    result["test"] = evaluate(run, store, device="cpu")
    note("\n[5/5] Building a language model, exporting, and writing the report")
    arpa = lm(store, folder / "lm.arpa", order=3)["path"]
    result["test_with_lm"] = evaluate(run, store, lm=arpa, device="cpu")
    result["export"] = export(run, folder / "export", lm=arpa)["path"]
    result["report"] = str(report(run))
    return result

"""Damaging each kind of file that earsmith writes, and judging every read that follows.

`test_damage.py` tries each kind once, and `benchmarks/faults.py` a thousand times in all.
"""

import difflib
import hashlib
import io
import json
import re
import shutil
import traceback
from contextlib import redirect_stderr
from functools import partial
from pprint import pformat
from typing import NamedTuple

from support import SMALL, PauseAt, digest_of

import earsmith
from earsmith.errors import message_for_user

STEPS, PAUSED_STEP = 12, 8
SETTINGS = SMALL | {
    "model.width": 64,
    "evaluation.every_steps": 3,
    "checkpoint.every_steps": 4,
    "optimizer.learning_rate": 1e-3,
}
WAYS = ("flip", "zero", "cut", "delete")
SAME, REFUSED, FELL_BACK, SILENT, CRASHED = "same", "refused", "fell back", "silent", "crashed"
# Nothing reads these again, or they are the user's to edit.
_UNREAD = re.compile(r"/logs/|README|report\.html|left-out|\.claim|transcripts/[^.]")

# A run without these is one that was never scored, and deleting them is the fix for their damage.
_OPTIONAL = re.compile(r"scores\.json|dev-heard\.json")


class Outcome(NamedTuple):
    file: str
    way: str
    read: str
    verdict: str
    detail: str = ""


def damage(path, way, random):
    """Returns whether the file has changed."""
    data = bytearray(before := path.read_bytes())
    # Headers and footers are a small part of a large file, and get half of the tries.
    near = random.randrange(min(len(data), 2_000))
    at = random.choice([near, len(data) - 1 - near, *random.choices(range(len(data)), k=2)])
    if way == "flip":
        data[at] ^= 1 << random.randrange(8)
    elif way == "zero":
        data[at : at + 4096] = bytes(len(data[at : at + 4096]))
    else:
        del data[at:]
    path.unlink() if way == "delete" else path.write_bytes(data)
    return way == "delete" or data != before


class Workspace:
    """A store, a paused and a finished run, an export, a published model and transcripts."""

    def __init__(self, root, corpus, start, recordings):
        """`start` is a small trained run, so that the models write words that damage can change."""
        self.root, self._corpus, self._start = root / "live", corpus, start
        self._pristine, self._recordings = root / "pristine", recordings
        self.store, self.lm = self.root / "store", self.root / "lm" / "lm.arpa"
        paused, run, export, published = (
            self.root / name for name in ("paused", "finished", "export", "published")
        )
        with redirect_stderr(io.StringIO()):
            self.prepare()
            earsmith.lm(self.store, self.lm, order=3)
            self.train(paused, callbacks=PauseAt(PAUSED_STEP))
            self.train(run)
            earsmith.evaluate(run)
            earsmith.export(run, export, lm=self.lm)
            earsmith.publish(run, published, licence="mit", lm=self.lm)
            self.transcribe(export)
        shutil.copytree(self.root, self._pristine)
        of_model = {"evaluate": self.evaluate, "publish": self.publish}
        of_run = {**of_model, "train": self.train}
        self._reads = {
            "store": {
                "inspect": partial(earsmith.inspect, self.store),
                "evaluate": partial(self.evaluate, published, split="all", lm="none"),
                "train": partial(self.train, paused),
                "prepare": self.prepare,
            },
            "lm": {"evaluate": partial(self.evaluate, run, lm=self.lm)},
            "transcripts": {"transcribe": partial(self.transcribe, export)},
            **{
                folder.name: {name: partial(read, folder) for name, read in reads.items()}
                for folder, reads in (
                    (paused, {"evaluate": self.evaluate, "train": self.train}),
                    (run, of_run | {"report": self.report, "status": earsmith.status}),
                    (export, of_model),
                    (published, of_model),
                )
            },
        }
        self._undamaged = {}

    def files(self):
        """By kind, in which the numbers of a step do not count."""
        kinds = {}
        for path in sorted(self._pristine.rglob("*")):
            name = path.relative_to(self._pristine).as_posix()
            if path.is_file() and not _UNREAD.search(name) and name != "lm/lm.arpa":
                kinds.setdefault(re.sub(r"\d{3,}", "N", name), []).append(name)
        return kinds

    def restore(self):
        shutil.rmtree(self.root)
        shutil.copytree(self._pristine, self.root)

    def trial(self, file, way, random):
        """The outcome of each read. Each meets the same damage, which no other read has mended."""
        if way == "delete" and _OPTIONAL.search(file):
            return []
        folder, seed = file.partition("/")[0], random.random()
        reads = dict(self._reads[folder])
        if folder not in ("lm", "transcripts"):
            reads["verify"] = lambda: earsmith.verify(self.root / folder)["kind"]
        outcomes = []
        for name, read in reads.items():
            if (folder, name) not in self._undamaged:
                self.restore()
                with redirect_stderr(io.StringIO()):
                    self._undamaged[folder, name] = read()
            self.restore()
            if not damage(self.root / file, way, type(random)(seed)):
                return []
            verdict, detail = _judge(read, self._undamaged[folder, name], file)
            if name == "verify" and verdict == SAME and any(o.verdict != SAME for o in outcomes):
                verdict, detail = SILENT, "it passed what another read could not use"
            outcomes.append(Outcome(file, way, name, verdict, detail))
        return outcomes

    def prepare(self):
        earsmith.prepare(self._corpus, self.store, language="en")
        return checksums_in(self.store, "index.parquet", "store.json", "rejected.tsv")

    def train(self, run, **options):
        result = earsmith.train(
            self.store, run, init=self._start, max_steps=STEPS, settings=SETTINGS, **options
        )
        return result["state"], result["step"], result["dev_wer"], digest_of(run)

    def evaluate(self, model, **options):
        return earsmith.evaluate(model, self.store, **options)

    def transcribe(self, model):
        folder = self.root / "transcripts"
        results = earsmith.transcribe(model, self._recordings, output=folder, format="json")
        return [one | {"skipped": None} for one in results], checksums_in(folder, "[!.]*")

    def publish(self, model):
        earsmith.publish(model, folder := self.root / "again", licence="mit")
        card = json.loads((folder / "card.json").read_text())
        facts = {key: card[key] for key in ("scores", "corpus", "settings", "vocabulary", "lm")}
        return facts, checksums_in(folder, "model.*", "lm*.gz", "lm*.json")

    def report(self, run):
        return earsmith.report(run).read_text()


def checksums_in(folder, *patterns):
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def _judge(read, undamaged, file):
    try:
        with redirect_stderr(io.StringIO()) as notes:
            result = read()
    except Exception as error:
        message = message_for_user(error)
        return (REFUSED, message) if message else (CRASHED, traceback.format_exc())
    if result == undamaged:
        return SAME, ""
    # Only lost weights may change a result: a run then says that it takes the next whole ones.
    warnings = [line for line in notes.getvalue().splitlines() if line.startswith("warning")]
    named = [line for line in warnings if file.rpartition("/")[2] in line]
    if named and re.search("/(best|model)/", file):
        return FELL_BACK, named[0]
    lines = (pformat(one).splitlines() for one in (undamaged, result))
    return SILENT, "\n".join([*difflib.unified_diff(*lines, n=0), *warnings])[:2_000]

"""The result of scoring a split, whether a model or a table gave the hypotheses."""

from collections.abc import Iterator, Sequence
from typing import NotRequired

import pyarrow as pa

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.decoding_options import LanguageModelRecord
from earsmith.scoring.metric import Metric, Rates, Summary, resampled_unit
from earsmith.store.blocklist import clip_name
from earsmith.store.by_corpus import corpus_of_each
from earsmith.store.reader import Clips

GROUPINGS = ("speaker", "accent", "gender", "age")
CLIP_TABLE_START = "path\tspeaker\tseconds"
CLIP_COLUMNS = ("path", "start", "samples", "raw_text", *GROUPINGS)


class SplitScore(Summary):
    """What a run keeps of an evaluation, for its card and report: the rates and their intervals."""

    split: str
    clips: int
    headline: str
    lm: LanguageModelRecord | None
    by_corpus: NotRequired[dict[str, Rates]]
    """`clips` and the rates of each corpus. A run keeps it only if there are several."""


class EvaluationResult(SplitScore):
    resampled: str
    by_speaker: dict[str, Rates]
    by_accent: dict[str, Rates]
    by_gender: dict[str, Rates]
    by_age: dict[str, Rates]


def index_rows(clips: Clips) -> pa.Table:
    """All that a result tells of its clips. It needs no audio."""
    columns = {name: clips.column(name) for name in CLIP_COLUMNS}
    return pa.table(columns | {"corpus": corpus_of_each(clips)})


def _corpora(index: pa.Table) -> list[str]:
    """References that come from no store name no corpus."""
    names: list[str] = index["corpus"].to_pylist() if "corpus" in index.column_names else []
    return names or [""] * len(index)


def clip_names(index: pa.Table) -> list[str]:
    return list(map(clip_name, index["path"].to_pylist(), index["start"].to_pylist()))


def result_of(
    metric: Metric,
    index: pa.Table,
    split: str,
    outputs: Sequence[str],
    lm: LanguageModelRecord | None = None,
) -> EvaluationResult:
    """`index` is from `index_rows`, and `outputs` are the tokens that the system can write."""
    speakers = index["speaker"].to_pylist()
    return {
        "split": split,
        "lm": lm,
        "clips": len(index),
        "headline": metric.headline,
        **metric.summary(speakers, outputs),
        "resampled": resampled_unit(speakers),
        "by_corpus": metric.by_group(_corpora(index)),
        "by_speaker": metric.by_group(speakers),
        "by_accent": metric.by_group(index["accent"].to_pylist()),
        "by_gender": metric.by_group(index["gender"].to_pylist()),
        "by_age": metric.by_group(index["age"].to_pylist()),
    }


def clip_rows(metric: Metric, index: pa.Table) -> Iterator[dict[str, object]]:
    """The table that `-o` writes."""
    columns = clip_names(index), index["speaker"].to_pylist(), index["samples"].to_pylist()
    corpora = _corpora(index)
    for row, (name, speaker, samples) in enumerate(zip(*columns, strict=True)):
        yield {
            "path": name,
            "speaker": speaker,
            "seconds": samples / SAMPLE_RATE if samples else "",
            **({"corpus": corpora[row]} if corpora[row] else {}),
            **metric.clip_figures(row),
            "said": metric.references[row],
            "heard": metric.hypotheses[row],
        }

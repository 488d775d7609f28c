"""Prepare a Common Voice folder as a careful user of `datasets` or of Lhotse would, on all cores.

    python prepare_peer.py datasets|lhotse CORPUS OUTPUT CORES

Both get one thread a process, and the fastest decoder and resampler that they can use.
"""

import csv
import sys
from pathlib import Path

import soundfile
import soxr


def rows_of(corpus):
    with (corpus / "train.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [
            {"path": str(corpus / "clips" / row["path"]), "text": row["sentence"]} for row in rows
        ]


def decoded(row):
    samples, rate = soundfile.read(row["path"], dtype="float32")
    samples = soxr.resample(samples, rate, 16_000)
    return {"input_values": samples, "length": len(samples), "text": row["text"].lower()}


def with_datasets(corpus, output, cores):
    import datasets

    table = datasets.Dataset.from_list(rows_of(corpus))
    table.map(
        decoded, num_proc=cores, writer_batch_size=100, cache_file_name=str(output / "a.arrow")
    )


def with_lhotse(corpus, output, cores):
    import lhotse

    lhotse.set_current_audio_backend("LibsndfileBackend")
    cuts = []
    for row in rows_of(corpus):
        cut = lhotse.Recording.from_file(row["path"]).to_cut()
        cut.supervisions = [
            lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=row["text"].lower())
        ]
        cuts.append(cut)
    resampled = lhotse.CutSet.from_cuts(cuts).resample(16_000)
    resampled.to_shar(output, fields={"recording": "flac"}, shard_size=500, num_jobs=cores)


if __name__ == "__main__":
    peer, corpus, output, cores = sys.argv[1:]
    Path(output).mkdir()
    {"datasets": with_datasets, "lhotse": with_lhotse}[peer](Path(corpus), Path(output), int(cores))

"""A run's fixed parts: made once by rank 0, then read by every rank of every job."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import duration, note, warn
from earsmith.errors import UserError
from earsmith.files import replacing, spreadsheet_cell, write_json
from earsmith.models.interface import Network
from earsmith.models.saved import build_network
from earsmith.planning.epoch import perturbed
from earsmith.runs.config import read_settings, write_settings
from earsmith.runs.folder import Run
from earsmith.settings.data import DataSettings, Limit
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.run import Settings
from earsmith.store.of_run import corpus_record
from earsmith.store.reader import Clips, Store
from earsmith.store.subsets import read_blocklist
from earsmith.text.languages import DOTLESS_I, UNKNOWN, base_of, language_code
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.recipe import Hardware, describe_job, resolve, with_lengths

VOCABULARY, CLIPS, LEFT_OUT = "vocabulary.json", "clips.npz", "left-out.tsv"
_NAMED_CLIPS = 5
# A joint costs a space or a blank, and each clip's last frame may have been only a part of one.
_JOINT_FRAMES = 2
_OF_THE_STORE = ("language", "storage", "alphabet", "replacements", "all_validated")


@dataclass(frozen=True)
class Setup:
    settings: Settings
    vocabulary: Vocabulary
    train: Clips
    dev: Clips
    """The part of dev that this run evaluates on."""
    joinable: NDArray[np.bool_] | bool = False
    """The training clips that CTC can still align when they are joined to another."""

    @property
    def normaliser(self) -> Normaliser:
        return replace(self.train.store.normaliser, language=self.settings.data.language or UNKNOWN)


def read_setup(run: Run, store: Store) -> Setup:
    try:
        vocabulary = Vocabulary.from_dict(json.loads((run.path / VOCABULARY).read_text("utf-8")))
        with np.load(run.path / CLIPS) as rows:
            train, dev = Clips(store, rows["train"]), Clips(store, rows["dev"])
            joinable = rows["joinable"]
    except (FileNotFoundError, ValueError, KeyError) as error:
        raise UserError(f"{run.path} is not whole ({error}). Copy the run again.") from error
    return Setup(read_settings(run), vocabulary, train, dev, joinable)


def write_setup(run: Run, store: Store, asked: Tables, hardware: Hardware, scale: float) -> None:
    data = validated(Settings, asked).data
    clips = _chosen_clips(store, data, is_own=store.path == run.data)
    train, dev = clips.split("train"), clips.split("dev")
    if not len(train):
        raise UserError(
            f"{store.path} has no training clips. Add a corpus with a train split, or loosen "
            "--limit and --exclude."
        )
    job = describe_job(asked, train, hardware, scale)
    settings, vocabulary = resolve(job)
    if settings.evaluation.lm:
        _check_lm(Path(settings.evaluation.lm), vocabulary, store.normaliser)
    network = build_network(job.name, settings.model.options, vocabulary)
    trainable, joinable = _trainable(run, train, network, vocabulary, settings)
    train = train.take(trainable)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    settings, dev_seconds = with_lengths(settings, job, parameters, dev.seconds)
    part = dev.sampled(dev_seconds)
    if len(part) < len(dev):
        note(f"Evaluating on a fixed {len(part):,} of the {len(dev):,} dev clips.")
    elif not len(dev):
        warn("There is no dev split, so the last weights are kept and nothing stops early.")

    write_json(run.path / VOCABULARY, vocabulary.to_dict())
    write_json(run.corpus_file, corpus_record(train))
    with replacing(run.path / CLIPS) as partial, partial.open("wb") as file:
        np.savez(file, train=train.rows, dev=part.rows, joinable=joinable[trainable])
    made_with = {key: store.header["settings"][key] for key in _OF_THE_STORE}
    known = {"data": {**made_with, "language": data.language or store.normaliser.language}}
    write_settings(run, validated(Settings, merged(settings.model_dump(), known)))


def blocklist_digest(data: DataSettings) -> str | None:
    if not data.exclude:
        return None
    return hashlib.sha256(
        "\n".join(sorted(read_blocklist(Path(data.exclude)))).encode()
    ).hexdigest()


def _check_lm(lm: Path, vocabulary: Vocabulary, normaliser: Normaliser) -> None:
    """It is used only after training, which is too late to learn that it does not fit."""
    from earsmith.decoding.decoder import BeamDecoder

    if vocabulary.kind == "labels":
        raise UserError("This corpus trains a classifier, which has no words. Leave out --lm.")
    BeamDecoder.open(lm, vocabulary, normaliser)


def _chosen_clips(store: Store, data: DataSettings, is_own: bool) -> Clips:
    made_with = {**store.header["settings"], "language": store.header["language"]}
    for key in set(_OF_THE_STORE) & data.model_fields_set:
        value = getattr(data, key)
        if not (_suits(store, value) if key == "language" else value == made_with[key]):
            raise UserError(
                f"{store.path} was prepared with data.{key} = {made_with[key]!r}, not {value!r}. "
                "Leave that setting out, or prepare the corpus again with it."
            )
    clips = store.all
    if data.exclude and not is_own:
        clips = clips.without(read_blocklist(Path(data.exclude)))
        note(f"{data.exclude} leaves out {len(store.all) - len(clips):,} clip(s).")
    return clips.limited(Limit.parse(data.limit)) if data.limit and not is_own else clips


def _suits(store: Store, language: str | None) -> bool:
    """Whether preparing in this language would have given the same texts."""
    asked, own = base_of(language_code(language or UNKNOWN)), base_of(store.normaliser.language)
    has_digits = store.header["findings"]["clips_with_digits"]
    return asked in (own, UNKNOWN) or (own == UNKNOWN and not has_digits and asked not in DOTLESS_I)


def _trainable(
    run: Run, clips: Clips, network: Network, vocabulary: Vocabulary, settings: Settings
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The clips that fit memory and align at the fastest speed; and those with room to spare."""
    seconds, longest = clips.samples / SAMPLE_RATE, settings.batch.max_clip_seconds
    fastest = np.maximum(
        perturbed(clips.samples, 1 + settings.augment.speed), network.least_samples
    )
    frames = needed = network.frames(torch.from_numpy(fastest)).numpy()
    if vocabulary.kind != "labels":
        needed = vocabulary.frames_needed(clips.column("text"))
    left_out = np.flatnonzero((seconds > longest) | (frames < needed)).tolist()

    def verdict(clip: int) -> tuple[str, str]:
        if seconds[clip] > longest:
            return "too-long", f"{seconds[clip]:.1f} s, and batch.max_clip_seconds is {longest:g}"
        return "cannot-align", f"its text needs {needed[clip]} frames, and it has {frames[clip]}"

    with replacing(run.path / LEFT_OUT) as partial, partial.open("w", encoding="utf-8") as file:
        print("path", "reason", "detail", sep="\t", file=file)
        for clip in left_out:
            print(spreadsheet_cell(clips.name(clip)), *verdict(clip), sep="\t", file=file)
    examples = "".join(f"\n  {clips.name(c)}: {verdict(c)[1]}" for c in left_out[:_NAMED_CLIPS])
    if len(left_out) == len(clips):
        raise UserError(
            "No training clip suits this model. Cut long recordings into segments, or raise "
            f"batch.max_clip_seconds or the model's frame rate. For example:{examples}"
        )
    if len(left_out):
        warn(
            f"{len(left_out):,} training clip(s), {duration(seconds[left_out].sum())} in all, are "
            f"left out. {run.path / LEFT_OUT} lists them.{examples}"
        )
    return (seconds <= longest) & (frames >= needed), frames >= needed + _JOINT_FRAMES

"""The files that fix a new run: its clips, its tokenizer and its settings."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.checksums import with_checksum
from earsmith.console import duration, note, warn
from earsmith.errors import UserError
from earsmith.families.building import build_model, family_of
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.model import Learnable, SpeechModel
from earsmith.families.recogniser import ModelInfo
from earsmith.files import replacing, spreadsheet_cell, write_json
from earsmith.launch.request import TrainRequest
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.models.weight_memory import disk_memory, overlapping_weights
from earsmith.planning.epoch import perturbed
from earsmith.release.lineage import inherited_model_labels
from earsmith.runs.clips import ClipRows, clips_checksum, write_clips
from earsmith.runs.config import write_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import USUAL_SECONDS
from earsmith.runs.state import facts_in
from earsmith.settings.data import DataSettings
from earsmith.settings.loading import merged, validated
from earsmith.settings.names import AUTO
from earsmith.settings.run import Settings
from earsmith.store.blocklist import read_blocklist
from earsmith.store.by_corpus import corpus_names
from earsmith.store.combined import stores_in
from earsmith.store.leaks import Leak
from earsmith.store.of_run import corpus_record, facts_of_store
from earsmith.store.reader import Clips, Store
from earsmith.store.run_records import read_vocabulary
from earsmith.text.languages import language_code
from earsmith.training.auto import choose_model
from earsmith.training.budget import affordable_seconds
from earsmith.training.data_settings import check_store_settings, select_clips, shared_settings
from earsmith.training.defaults import Recipe, choose_recipe
from earsmith.training.hardware import Hardware
from earsmith.training.initial_weights import load_initial_weights, load_teacher
from earsmith.training.lengths import choose_lengths
from earsmith.training.mixture import (
    check_each_has_clips,
    check_weight_count,
    clips_to_train,
    leak_detail,
    mean_scale,
    sampled_dev,
    sampled_train,
)
from earsmith.training.sharding import must_shard
from earsmith.training.sounds import copy_sounds

LEFT_OUT = "left-out.tsv"
SCRATCH_HOURS, LEAST_HEAD_SECONDS = 10, 300
_NAMED_CLIPS = 5


def write_new_run(
    request: TrainRequest, store: Store, hardware: Hardware, scales: Sequence[float]
) -> None:
    """`config.toml` is written last, so a run that has it has all the rest."""
    run, data_settings = request.run, request.settings.data
    weights, facts = data_settings.weights, facts_of_store(run, store)
    check_weight_count(weights, corpus_names(store))
    check_store_settings(request, store, facts)
    clips = select_clips(store, data_settings, facts)
    (train, leaks), dev = clips_to_train(clips.split("train"), weights), clips.split("dev")
    check_each_has_clips(train, weights)
    if not len(train):
        places = " and ".join(str(one.path) for one in stores_in(store))
        raise UserError(
            f"{places} {'have' if stores_in(store)[1:] else 'has'} no training clips. Add a corpus "
            "with a train split, or loosen --limit and --exclude."
        )

    if request.settings.model.name == AUTO:
        chosen, choice = choose_model(request, train, dev, hardware)
        run.record("running", "setting up", choice=choice)
        request = request.overriding({"model": chosen})
    recipe = choose_recipe(request, train, hardware, mean_scale(train, scales))
    _note_if_too_small(request, recipe)
    if teacher := recipe.settings.model.teacher:
        load_teacher(teacher)  # So rank 0 alone downloads it, and a wrong one leaves no run.
    options = recipe.settings.model.options
    # Here only the model's shapes matter, unless a budget is spent on timing it.
    may_shard = hardware.ranks > 1 and recipe.settings.model.tune != "head"
    with overlapping_weights() if may_shard else nullcontext():
        model = build_model(recipe.workload.name, options, recipe.family, recipe.tokenizer)
    if lm := recipe.settings.evaluation.lm:
        _check_language_model(Path(lm), model, store)
    targets, language = recipe.workload.targets, data_settings.language or store.normaliser.language
    learnable = _learnable_clips(run, train, targets, model, recipe.settings, leaks)
    fits = learnable.fits
    check_each_has_clips(train.take(fits), weights)
    if model.layered_encoder and recipe.settings.model.tune == "head":
        fits = _within_budget(train, fits, model.layered_encoder, recipe.settings, hardware)
    tokenizer = model.settle_tokenizer(
        train.take(fits),
        targets.filter(fits),
        language_code(language),
        lambda: _load_weights(model, recipe.settings, hardware, run),
    )
    settings, dev_seconds = choose_lengths(request, recipe, model, dev)
    evaluated = sampled_dev(dev, dev_seconds, weights)
    if len(evaluated) < len(dev):
        note(f"Evaluating on a fixed {len(evaluated):,} of the {len(dev):,} dev clips.")
    elif not len(dev):
        fix = " Model-labelled clips never enter dev, so add a corpus with true transcripts."
        warn(
            "There is no dev split, so the last weights are kept and nothing stops early."
            + fix * any(train.column("labelled_by_model").unique().to_pylist())
        )

    copy_sounds(run, settings.augment)
    rows = _clip_rows(train, learnable, fits, evaluated)
    run.record(
        "running",
        "setting up",
        clips=clips_checksum(rows),
        dev_seconds=dev_seconds,
        family=recipe.family.name,
        parameters=model.parameter_count,
        inherited_model_labels=inherited_model_labels(settings.model),
        blocklist=blocklist_digest(data_settings.model_copy(update={"language": language})),
    )
    # A job that was killed while it set the run up may have had other corpora.
    run.replace_state("running", "setting up", facts_in(run.state(), "corpora", "language") | facts)
    write_json(run.vocabulary_file, with_checksum(tokenizer.to_dict()))
    write_json(run.corpus_file, with_checksum(corpus_record(train.take(fits), weights)))
    write_clips(run, rows)
    made_with = shared_settings(store) | {"language": language}
    write_settings(run, validated(Settings, merged(settings.model_dump(), {"data": made_with})))


def choose_clips_again(run: Run, store: Store, settings: Settings) -> ClipRows:
    """As `write_new_run` chose them, unless the blocklist has changed or a budget left some out."""
    state, name, options = run.state(), settings.model.name or "", settings.model.options
    clips, weights = select_clips(store, settings.data, state), settings.data.weights
    train, leaks = clips_to_train(clips.split("train"), weights)
    dev = sampled_dev(clips.split("dev"), state["dev_seconds"], weights)
    family = family_of(name, store.task, options)
    with overlapping_weights():
        model = build_model(name, options, family, family.load_tokenizer(read_vocabulary(run)))
    targets = family.targets(train, settings.text)
    learnable = _learnable_clips(run, train, targets, model, settings, leaks)
    return _clip_rows(train, learnable, learnable.fits, dev)


def _clip_rows(train: Clips, learnable: Learnable, fits: NDArray[np.bool_], dev: Clips) -> ClipRows:
    rows = {"train": train.rows[fits], "dev": dev.rows, "joinable": learnable.joinable[fits]}
    return rows if learnable.tokens is None else {**rows, "tokens": learnable.tokens[fits]}


def blocklist_digest(settings: DataSettings) -> str | None:
    if not settings.exclude:
        return None
    entries = sorted(read_blocklist(Path(settings.exclude), settings.language, quiet=True))
    return hashlib.sha256("\n".join(entries).encode()).hexdigest()


def _load_weights(model: SpeechModel, settings: Settings, hardware: Hardware, run: Run) -> None:
    """With several ranks the parameters overlap, so each first gets memory of its own."""
    with ExitStack() as stack:
        if must_shard(settings, model.parameter_count, hardware):
            stack.enter_context(disk_memory(run.path)).adopt(*model.parameters())
        elif hardware.ranks > 1:
            for parameter in model.parameters():
                parameter.data = torch.empty_like(parameter)
        load_initial_weights(model, settings.model)


def _note_if_too_small(request: TrainRequest, recipe: Recipe) -> None:
    given, hours = request.settings.model, recipe.workload.hours
    is_default = not given.name and not given.init and recipe.family.task == "transcription"
    if is_default and hours < SCRATCH_HOURS:
        note(
            f"{duration(hours * 3600)} of speech is too little to learn a language from scratch, "
            "unless its vocabulary is as small as a set of commands.\n"
            "To start from a pretrained model, add --model auto, with a new -o."
        )


def _within_budget(
    train: Clips,
    fits: NDArray[np.bool_],
    encoder: PretrainedEncoder,
    settings: Settings,
    hardware: Hardware,
) -> NDArray[np.bool_]:
    """Several epochs on a part of the corpus teach a head more than a part of one on all of it."""
    seconds = affordable_seconds(encoder, settings, hardware)
    kept = sampled_train(train.take(fits), max(seconds, LEAST_HEAD_SECONDS), settings.data.weights)
    if len(kept) < fits.sum():
        note(
            f"The budget lets only {duration(kept.seconds)} of the {duration(train.seconds)} "
            "through the frozen layers. A longer one would use more."
        )
    return np.isin(train.rows, kept.rows)


def _check_language_model(lm: Path, model: SpeechModel, store: Store) -> None:
    """It is used only after training, which is too late to learn that it does not fit."""
    info = ModelInfo(
        family=model.family,
        tokenizer=model.tokenizer,
        normaliser=store.normaliser,
        frame_samples=model.frame_samples,
        usual_seconds=USUAL_SECONDS,
    )
    # With a weight given, nothing is tuned.
    model.recogniser(info).with_decoding(DecodingOptions(lm, lm_weight=1.0))


def _learnable_clips(
    run: Run,
    clips: Clips,
    targets: pa.ChunkedArray,
    model: SpeechModel,
    settings: Settings,
    leaks: Sequence[Leak],
) -> Learnable:
    """The clips that do not fit are listed in the run's folder, and so are the `leaks`."""
    seconds, longest = clips.samples / SAMPLE_RATE, settings.batch.max_clip_seconds
    # The planner of windows chooses speeds at which the clips fit.
    speed = 1 if model.window else 1 + settings.augment.speed
    fastest = np.maximum(perturbed(clips.samples, speed), model.least_samples)
    learnable = model.can_learn(fastest, targets)
    fits = learnable.fits & (seconds <= longest)
    left_out = np.flatnonzero(~fits).tolist()

    def verdict(clip: int) -> tuple[str, str]:
        if seconds[clip] > longest:
            return "too-long", f"{seconds[clip]:.1f} s, and batch.max_clip_seconds is {longest:g}"
        return learnable.reason, learnable.explain(clip)

    with replacing(run.path / LEFT_OUT) as partial, partial.open("w", encoding="utf-8") as file:
        print("path", "reason", "detail", sep="\t", file=file)
        for clip in left_out:
            print(spreadsheet_cell(clips.name(clip)), *verdict(clip), sep="\t", file=file)
        for leak in leaks:
            leaked = Clips(clips.store, leak.rows)
            detail = spreadsheet_cell(f"its {leak_detail(leak, clips.store)}")
            for name in map(leaked.name, range(len(leaked))):
                print(spreadsheet_cell(name), "in-held-out-split", detail, sep="\t", file=file)
    examples = "".join(f"\n  {clips.name(c)}: {verdict(c)[1]}" for c in left_out[:_NAMED_CLIPS])
    if len(left_out) == len(clips):
        other_fix = "" if model.window else ", or raise batch.max_clip_seconds or the frame rate"
        raise UserError(
            f"No training clip suits this model. Cut long recordings into segments{other_fix}. "
            f"For example:{examples}"
        )
    if left_out:
        warn(
            f"{len(left_out):,} training clip(s), {duration(seconds[left_out].sum())} in all, are "
            f"left out. {run.path / LEFT_OUT} lists them.{examples}"
        )
    return replace(learnable, fits=fits)

"""`--model auto`: which open model to start from. Its own recipe then chooses how to tune it."""

import time
import unicodedata
from collections.abc import Iterator

from earsmith.console import duration, note, size
from earsmith.errors import UserError, require_extra
from earsmith.families.building import load_published_model
from earsmith.families.family import default_family
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.hub import is_cached, is_reachable
from earsmith.inference.evaluation import score_clips
from earsmith.launch.request import TrainRequest
from earsmith.runs.folder import Choice
from earsmith.settings.loading import Tables
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN, base_of, language_code
from earsmith.text.vocabulary import spread_rows
from earsmith.training.budget import budget_flops
from earsmith.training.candidates import (
    PARAKEET_SCRIPTS,
    PARAKEET_TDT,
    PARAKEETS,
    W2V_BERT,
    WHISPERS,
    Candidate,
)
from earsmith.training.hardware import Hardware

# With a lower CER than this as published, a model knows the language.
KNOWN_CER = 0.3
# A few hard clips can lift a known language's CER up to this, so more clips then decide.
DOUBTFUL_CER, MORE_CLIPS = 0.45, 4
TRIAL_CLIP_SECONDS = 10


def choose_model(
    request: TrainRequest, train: Clips, dev: Clips, hardware: Hardware
) -> tuple[Tables, Choice]:
    """The keys of [model] that stand in for `auto`, and the record of why."""
    settings = request.settings
    if settings.model.init:
        raise UserError("--init names the model to start from. Leave out --model auto.")
    if train.store.task != "transcription":
        name = default_family(train.store.task).default_model
        reason = "a classifier of labels learns well from scratch"
        note(f"--model auto takes {name}: {reason}.")
        return {"name": name}, Choice(model=name, reason=reason, seconds=0.0)
    require_extra("transformers", "pretrained", "--model auto")
    language = base_of(language_code(settings.data.language or train.store.normaliser.language))
    usable, limits = _usable(request, hardware)
    chosen = next((one for one in usable if language in one.languages), None)
    reason, seconds, model = f"it knows the language ({language})", 0.0, Tables()
    for candidate in _worth_trying(usable, train) if language == UNKNOWN else ():
        cer, spent = _try(candidate, dev or train, hardware)
        seconds += spent
        if cer < KNOWN_CER:
            chosen, reason = candidate, f"it knows the language, with a CER of {cer:.0%} untuned"
            break
    if not chosen:
        chosen = W2V_BERT if W2V_BERT in usable else usable[0]
        reason = "no model at hand knows the language, and this one learns a new one best"
        model = {"new_head": True} if chosen in PARAKEETS else {}
    device = f"{hardware.gpus} GPU(s)" if hardware.gpus else f"{hardware.cores} CPU core(s)"
    download = "cached" if is_cached(chosen.name) else "to download"
    note(
        f"--model auto, for {duration(train.seconds)} of speech on {device}, takes {chosen.name}\n"
        f"  why: {'; '.join([reason, *limits])}\n"
        f"  weights: {size(chosen.gigabytes * 1e9)} {download}, licence {chosen.licence}"
    )
    return model | {"name": chosen.name}, Choice(model=chosen.name, reason=reason, seconds=seconds)


def models_to_fetch(language: str) -> list[str]:
    """For a job whose hardware is not known yet. Without a network, it takes what is cached."""
    if not is_reachable(PARAKEET_TDT.name):
        return []
    kinds = [(PARAKEET_TDT,), WHISPERS[:2], (W2V_BERT,)]
    if language != UNKNOWN:
        kinds = [next((k for k in kinds if base_of(language) in k[0].languages), kinds[-1])]
    return [one.name for kind in kinds for one in kind]


def _usable(request: TrainRequest, hardware: Hardware) -> tuple[list[Candidate], list[str]]:
    """The candidates that can be had and that fit, best first, and what ruled others out."""
    found, limits = [*PARAKEETS, W2V_BERT], []
    if request.settings.model.tune != "head":
        found += WHISPERS
    if not is_reachable(PARAKEET_TDT.name):
        limits.append("the Hub is out of reach, so only cached models count")
        if not (found := [one for one in found if is_cached(one.name)]):
            raise UserError(
                "--model auto cannot reach the Hugging Face Hub, and none of its models is cached. "
                f"On a machine that shares this one's HF_HOME, run: hf download {W2V_BERT.name}"
            )
    fitting = [one for one in found if one.memory_gigabytes * 1e9 <= hardware.memory_bytes]
    if len(fitting) < len(found):
        limits.append(f"{size(hardware.memory_bytes)} of memory rules out larger models")
    fitting = fitting or [min(found, key=lambda one: one.memory_gigabytes)]
    flops = budget_flops(request.settings, hardware)
    in_time = [one for one in fitting if one.least_flops <= flops]
    if len(in_time) < len(fitting):
        limits.append("the budget rules out slower models")
    return in_time or [min(fitting, key=lambda one: one.least_flops)], limits


def _worth_trying(usable: list[Candidate], train: Clips) -> Iterator[Candidate]:
    """The best Parakeet, if it can spell the corpus, and then the best Whisper."""
    texts = train.column("text").take(spread_rows(len(train), 200)).to_pylist()
    names = [unicodedata.name(letter, "") for letter in "".join(texts) if letter.isalpha()]
    is_european = sum(name.startswith(PARAKEET_SCRIPTS) for name in names) > len(names) / 2
    for kind in (PARAKEETS, WHISPERS) if is_european else (WHISPERS,):
        yield from [one for one in usable if one in kind][:1]


def _try(candidate: Candidate, dev: Clips, hardware: Hardware) -> tuple[float, float]:
    """Its CER as published, and the seconds that this took beside the download."""
    clips, more = (_trial_clips(dev, candidate.trial_clips * n) for n in (1, MORE_CLIPS))
    note(
        f"The corpus names no language, so {candidate.name} ({size(candidate.gigabytes * 1e9)}) "
        f"is tried on {len(clips)} clips. --language would spare this."
    )
    model, header = load_published_model(candidate.name)
    started = time.monotonic()
    recogniser = model.to(hardware.device).eval().recogniser(ModelInfo.of(model.family, header))
    cer = _cer(recogniser, clips)
    if KNOWN_CER <= cer < DOUBTFUL_CER and len(more) > len(clips):
        cer = _cer(recogniser, more)
    return cer, time.monotonic() - started


def _trial_clips(dev: Clips, count: int) -> Clips:
    clips = dev.sampled(count * TRIAL_CLIP_SECONDS)
    return clips.take(spread_rows(len(clips), count))


def _cer(recogniser: Recogniser, clips: Clips) -> float:
    metric = score_clips(recogniser, clips)
    cer = metric.rates(metric.total)["cer"]
    note(f"Its CER is {cer:.0%} on {len(clips)} clips.")
    return cer

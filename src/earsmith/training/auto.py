"""`--model auto`: which open model to start from. Its own recipe then chooses how to tune it."""

import time
import unicodedata
from dataclasses import dataclass

from earsmith.console import duration, note, size
from earsmith.errors import UserError, require_extra
from earsmith.families.building import load_published_model
from earsmith.families.family import default_family
from earsmith.families.recogniser import ModelInfo
from earsmith.hub import is_cached, is_reachable
from earsmith.inference.evaluation import score_clips
from earsmith.launch.request import TrainRequest
from earsmith.runs.folder import Choice
from earsmith.settings.loading import Tables
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN, base_of, language_code
from earsmith.text.vocabulary import spread_rows
from earsmith.training.budget import affordable_seconds
from earsmith.training.hardware import Hardware


@dataclass(frozen=True)
class Candidate:
    name: str
    gigabytes: float
    """Of its download."""
    licence: str
    memory_gigabytes: float
    """The least in which one rank can tune it."""
    languages: frozenset[str] = frozenset()
    """Those that it transcribes well as published."""
    takes_head: bool = True


_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_EUROPEAN_SCRIPTS = ("LATIN", "CYRILLIC", "GREEK")
TDT = Candidate("nvidia/parakeet-tdt-0.6b-v3", 2.5, "CC BY 4.0", 10, frozenset(_EUROPEAN.split()))
CTC = Candidate("nvidia/parakeet-ctc-0.6b", 2.4, "CC BY 4.0", 10, frozenset({"en"}))
W2V_BERT = Candidate("facebook/w2v-bert-2.0", 2.3, "MIT", 8)
WHISPERS = (
    Candidate("openai/whisper-small", 0.97, "Apache 2.0", 7, takes_head=False),
    Candidate("openai/whisper-base", 0.29, "Apache 2.0", 4, takes_head=False),
    Candidate("openai/whisper-tiny", 0.15, "Apache 2.0", 0, takes_head=False),
)
# The arithmetic of w2v-BERT's frozen layers for a second of audio. It is chosen only if this much
# audio can go through them in time; Parakeet's take a quarter as long.
W2V_BERT_FLOPS, LEAST_W2V_BERT_SECONDS = 4e10, 600
# On CPUs, a shorter budget gives a Whisper above tiny too few steps.
LEAST_WHISPER_CORE_HOURS = 8
# Where the corpus names no language, a model is tried on this much of dev, or on this share of the
# budget's length. With a lower WER than this, it knows the language.
TRIAL_SECONDS, TRIAL_SHARE, KNOWN_ERROR = 60, 0.05, 0.6


def choose_model(
    request: TrainRequest, train: Clips, dev: Clips, hardware: Hardware
) -> tuple[Tables, Choice]:
    """The keys of [model] that stand in for `auto`, and the record of why."""
    if request.settings.model.init:
        raise UserError("--init names the model to start from. Leave out --model auto.")
    if train.store.task != "transcription":
        name = default_family(train.store.task).default_model
        reason = "a classifier of labels learns well from scratch"
        note(f"--model auto takes {name}: {reason}.")
        return {"name": name}, Choice(model=name, reason=reason, seconds=0.0)
    require_extra("transformers", "pretrained", "--model auto")
    language = base_of(
        language_code(request.settings.data.language or train.store.normaliser.language)
    )
    usable, limits = _usable(request, hardware)
    knowing, seconds = [one for one in usable if language in one.languages], 0.0
    reason = f"it knows the language ({language})"
    if language == UNKNOWN and _has_european_script(train):
        knowing, reason, seconds = _try_on_dev(usable, dev or train, request, hardware)
    model: Tables = {}
    if knowing:
        chosen = knowing[0]
    else:
        chosen, reason = _for_new_language(usable, request, train, hardware)
        if chosen.languages and "tune" not in request.overrides["model"]:
            model = {"tune": "head"}
    download = "cached" if is_cached(chosen.name) else "to download"
    device = f"{hardware.gpus} GPU(s)" if hardware.gpus else f"{hardware.cores} CPU core(s)"
    note(
        f"--model auto, for {duration(train.seconds)} of speech on {device}, takes {chosen.name}\n"
        f"  why: {'; '.join([reason, *limits])}\n"
        f"  weights: {size(chosen.gigabytes * 1e9)} {download}, licence {chosen.licence}"
    )
    model |= {"new_head": True} if chosen.languages and not knowing else {}
    return model | {"name": chosen.name}, Choice(model=chosen.name, reason=reason, seconds=seconds)


def models_to_fetch(language: str) -> list[str]:
    """For a job whose hardware is not known yet. Without a network, it takes what is cached."""
    if not is_reachable(TDT.name):
        return []
    if base_of(language) in TDT.languages:
        return [TDT.name]
    return [W2V_BERT.name, *[TDT.name] * (language == UNKNOWN)]


def _usable(request: TrainRequest, hardware: Hardware) -> tuple[list[Candidate], list[str]]:
    """The candidates that can be had and that fit, best first, and what ruled the others out."""
    found, limits = [TDT, CTC, W2V_BERT, *WHISPERS], []
    if request.settings.model.tune == "head":
        found = [one for one in found if one.takes_head]
    if not is_reachable(TDT.name):
        found = [one for one in found if is_cached(one.name)]
        limits.append("the Hub is out of reach, so only cached models count")
        if not found:
            raise UserError(
                "--model auto cannot reach the Hugging Face Hub, and none of its models is cached. "
                f"On a machine that shares this one's HF_HOME, run: hf download {W2V_BERT.name}"
            )
    fitting = [one for one in found if one.memory_gigabytes * 1e9 <= hardware.memory_bytes]
    if len(fitting) < len(found):
        limits.append(f"{size(hardware.memory_bytes)} of memory rules out larger models")
    return fitting or [min(found, key=lambda one: one.memory_gigabytes)], limits


def _has_european_script(train: Clips) -> bool:
    texts = train.column("text").take(spread_rows(len(train), 200)).to_pylist()
    names = [unicodedata.name(letter, "") for letter in "".join(texts) if letter.isalpha()]
    return sum(name.startswith(_EUROPEAN_SCRIPTS) for name in names) > len(names) / 2


def _try_on_dev(
    usable: list[Candidate], dev: Clips, request: TrainRequest, hardware: Hardware
) -> tuple[list[Candidate], str, float]:
    """The candidate that knows the language, if one does; why; and the seconds of trying."""
    if not (candidate := next((one for one in usable if one.languages), None)):
        return [], "", 0.0
    budget = request.settings.length.budget
    clips = dev.sampled(min(TRIAL_SECONDS, TRIAL_SHARE * budget) if budget else TRIAL_SECONDS)
    note(
        f"The corpus names no language, so {candidate.name} ({size(candidate.gigabytes * 1e9)}) "
        f"is tried on {len(clips)} clips. --language would spare this."
    )
    model, header = load_published_model(candidate.name)
    started = time.monotonic()
    recogniser = model.to(hardware.device).recogniser(ModelInfo.of(model.family, header))
    metric = score_clips(recogniser, clips)
    result = f"untuned, its {metric.error_name} on {len(clips)} clips is {metric.error:.0%}"
    if metric.error >= KNOWN_ERROR:
        note(f"It does not know this language: {result}.")
    knowing = [candidate] if metric.error < KNOWN_ERROR else []
    return knowing, f"it knows the language: {result}", time.monotonic() - started


def _for_new_language(
    usable: list[Candidate], request: TrainRequest, train: Clips, hardware: Hardware
) -> tuple[Candidate, str]:
    settings = request.settings
    affordable = affordable_seconds(W2V_BERT_FLOPS, settings, hardware)
    is_in_time = affordable >= min(LEAST_W2V_BERT_SECONDS, train.seconds)
    parakeets = [one for one in usable if one.languages]
    if W2V_BERT in usable and (is_in_time or usable == [W2V_BERT]):
        return W2V_BERT, "it was pretrained on 143 languages, and learns a new one best"
    if parakeets:
        hurry = "; w2v-BERT would need a longer budget" * (W2V_BERT in usable)
        return parakeets[0], f"its encoder is quick to teach a new language{hurry}"
    core_hours = hardware.cores * (settings.length.budget or 0) / 3600
    is_hurried = not hardware.gpus and 0 < core_hours < LEAST_WHISPER_CORE_HOURS
    whispers = [one for one in usable if one in WHISPERS]
    return whispers[-1 if is_hurried else 0], "it is multilingual, and suits this machine"

"""When a setting can have no effect, and what to do about it.

A rule speaks of facts: settings by their dotted keys, and the names below. It applies only once all
of its facts are known, so the same table serves before and after a corpus is prepared. No rule
speaks of the hardware, since one command must run on a laptop and on a cluster.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from earsmith.errors import UserError

Facts = Mapping[str, Any]

# Of the corpus.
TASK, HAS_NOISE, HAS_DEV = "task", "has noise", "has dev"
HAS_VALIDATED, HAS_COLUMNS = "has validated", "has columns"
# The module in `models` that holds the architecture. It is not known for a user's own class.
ARCHITECTURE = "architecture"
# Of a vocabulary that comes from a pretrained model, or from --init.
KEEPS_OTHER_VOCABULARY, ADDS_SUBWORDS = "keeps other vocabulary", "adds subwords"

# These ask for nothing, as do 0, false and an empty value of any other setting.
_NEUTRAL = {"evaluation.average": 1, "model.freeze_features": True}
_FLAGS = {
    "data.all_validated": "--all-validated",
    "augment.noise_folder": "--noise",
    "augment.rooms_folder": "--rooms",
}


class Rule(NamedTuple):
    keys: str
    """The settings that have no effect, separated by spaces."""
    when: Mapping[str, object | Callable[[Any], bool]]
    """For each fact, its value or a test of it. All must hold."""
    cause: str
    fix: str = ""
    """What would give the settings an effect."""

    def applies(self, facts: Facts) -> bool:
        return all(
            name in facts and (test(facts[name]) if callable(test) else facts[name] == test)
            for name, test in self.when.items()
        )

    def explain(self, key: str) -> str:
        fix = f", or {self.fix}" if self.fix else ""
        return f"{_FLAGS.get(key, key)} would have no effect: {self.cause}. Leave it out{fix}."


def _other_than(value: object) -> Callable[[object], bool]:
    return lambda found: found != value


def _one_of(*values: object) -> Callable[[object], bool]:
    return lambda found: found in values


def _is_pretrained(architecture: str) -> bool:
    return architecture.startswith("pretrained.")


_WHISPER, _WAV2VEC2 = "pretrained.whisper", "pretrained.wav2vec2"
_FREQUENCY_MASKS = "augment.frequency_masks augment.frequency_mask"

# fmt: off
RULES = (
    # The corpus
    Rule("augment.noise augment.noise_snr", {HAS_NOISE: False, "augment.noise_folder": None},
         "the corpus has no noise to add", "give --noise a folder of recordings of noise"),
    Rule("length.patience evaluation.every_steps evaluation.average", {HAS_DEV: False},
         "there are no dev clips to evaluate on", "give the corpus a dev split"),
    Rule("text.vocabulary text.subwords text.case_and_punctuation "
         "data.alphabet data.replacements data.keep_vowel_marks", {TASK: "classification"},
         "the corpus has labels, which are learnt as they are, and no transcripts"),
    Rule("augment.join", {TASK: "classification"},
         "a clip with a label is never joined to another"),
    Rule("data.all_validated", {HAS_VALIDATED: False},
         "the corpus has no part named validated, as Common Voice has"),
    Rule("data.columns", {HAS_COLUMNS: False},
         "the corpus's layout has no table whose columns can be chosen"),

    # What is trained
    Rule("model.lora_rank", {"model.tune": _other_than("lora")},
         "LoRA is not used", "use --tune lora with a pretrained model"),
    Rule("model.teacher_weight", {"model.teacher": None},
         "there is no teacher", "add --teacher MODEL"),
    Rule("execution.cache_gb", {"model.tune": _other_than("head")},
         "it bounds only the cache of --tune head"),
    Rule("augment.noise_folder augment.rooms_folder augment.speed augment.join augment.noise "
         "augment.noise_snr augment.shift_seconds augment.rooms augment.room_rt60 "
         "augment.telephone augment.pauses",
         {"model.tune": "head"},
         "--tune head hears each clip once", "use --tune lora"),
    Rule("execution.sharded", {"model.tune": "head"},
         "--tune head trains too little to shard"),
    Rule("model.head_only_steps model.freeze_features",
         {ARCHITECTURE: _is_pretrained, "model.tune": _other_than("full")},
         "only a part of the model is trained", "use --tune full"),
    Rule("model.freeze_features", {ARCHITECTURE: _WAV2VEC2, "model.frozen_layers": bool},
         "model.frozen_layers freezes the feature encoder too", "set that to 0"),
    Rule("model.embedding_rate", {ARCHITECTURE: _WHISPER, "model.tune": "lora"},
         "LoRA leaves the embeddings as they are", "use --tune full"),
    Rule("model.adapter", {ARCHITECTURE: _WAV2VEC2, "model.init": bool},
         "all weights come from --init"),

    # The architecture
    Rule("augment.frequency_warp augment.frequency_sway augment.colour_db augment.level_db "
         "augment.time_warp", {ARCHITECTURE: _is_pretrained},
         "a pretrained model computes its features as it was published",
         "use augment.speed and the masks"),
    Rule(_FREQUENCY_MASKS, {ARCHITECTURE: _WAV2VEC2, "model.tune": _other_than("head")},
         "this model hears the waveform, and has no bands to mask", "use augment.time_masks"),
    Rule("augment.level_db", {ARCHITECTURE: _one_of("jasper", "deepspeech")},
         "this model standardises its features, which removes the level"),
    Rule("augment.level_db", {ARCHITECTURE: "conformer_recipe", "model.by_bin": True},
         "standardising each bin removes the level", "set model.by_bin=false"),
    Rule("model.by_bin", {ARCHITECTURE: "conformer_recipe", "model.streaming": True},
         "a streaming model cannot wait for a clip's statistics"),
    Rule("model.patch_channels", {ARCHITECTURE: "conformer_recipe", "model.channels": bool},
         "model.channels asks for several subsampling convolutions", "set that to 0"),
    Rule("execution.recompute",
         {ARCHITECTURE: _one_of("jasper", "deepspeech", "keywords", "audio_transformer")},
         "this model cannot compute its layers again", "lower execution.micro_batch_seconds"),
    Rule("augment.pauses", {ARCHITECTURE: _WHISPER},
         "Whisper's windows end in silence already"),
    Rule("batch.max_clip_seconds",
         {ARCHITECTURE: _WHISPER, "batch.max_clip_seconds": lambda seconds: seconds > 30},
         "Whisper hears at most 30 s", "cut longer clips into segments"),

    # The vocabulary
    Rule("text.vocabulary", {KEEPS_OTHER_VOCABULARY: True},
         "the model keeps the vocabulary that it has",
         "give a pretrained encoder a new one with model.new_head=true"),
    Rule("text.subwords", {ADDS_SUBWORDS: False},
         "the model keeps the vocabulary that it has"),
    Rule("text.subwords", {"text.vocabulary": "characters"},
         "the model writes characters", "set text.vocabulary=subwords"),

    # One setting that turns another off
    Rule("augment.noise_folder augment.noise_snr", {"augment.noise": 0},
         "augment.noise is 0", "raise that"),
    Rule("augment.noise_fade_steps", {"augment.noise_folder": None},
         "only the noise of --noise fades in", "give --noise a folder"),
    Rule("augment.rooms_folder augment.room_rt60", {"augment.rooms": 0},
         "augment.rooms is 0", "raise that"),
    Rule("augment.room_rt60", {"augment.rooms_folder": bool},
         "the rooms are those of --rooms, and none is simulated"),
    Rule("augment.frequency_mask", {"augment.frequency_masks": 0},
         "augment.frequency_masks is 0", "raise that"),
    Rule("augment.frequency_masks", {"augment.frequency_mask": 0},
         "augment.frequency_mask is 0", "raise that"),
    Rule("augment.time_mask", {"augment.time_masks": 0},
         "augment.time_masks is 0", "raise that"),
    Rule("augment.time_masks", {"augment.time_mask": 0},
         "augment.time_mask is 0", "raise that"),
)
# fmt: on


def without_effect(given: Facts, defaults: Facts, facts: Facts) -> Iterator[tuple[str, Rule]]:
    """The given settings that ask for something in vain. Restating a default asks for nothing."""
    for rule in RULES:
        for key in rule.keys.split():
            if key not in given or given[key] in (None, defaults.get(key)):
                continue
            asks = given[key] != _NEUTRAL[key] if key in _NEUTRAL else given[key]
            if asks and rule.applies(facts):
                yield key, rule


def check_effects(given: Facts, defaults: Facts, facts: Facts) -> None:
    for key, rule in without_effect(given, defaults, facts):
        raise UserError(rule.explain(key))

"""The settings that decide what is learnt. A run resolves them once and then keeps them.

The defaults here are only fallbacks: each model chooses its own to suit the corpus and the devices.
"""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from earsmith.settings.section import Section

MAX_MASKS = 20
# What naming a folder of each kind of sound turns on, for any model.
FOLDER_DEFAULTS: dict[str, dict[str, Any]] = {
    "noise": {"noise": 0.7, "noise_snr": (0.0, 30.0)},
    "rooms": {"rooms": 0.3},
}

Fraction = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Warp = Annotated[float, Field(ge=0, le=0.5)]
MaskCount = Annotated[int, Field(ge=0, le=MAX_MASKS)]
Decibels = Annotated[float, Field(ge=-200, le=200)]
Rt60 = Annotated[float, Field(ge=0.05, le=3)]
FolderName = Annotated[str, Field(min_length=1)]
# A model's sizes. Whether they fit in memory together is checked when a run begins.
Width = Annotated[int, Field(gt=0, le=16_384)]
Count = Annotated[int, Field(gt=0, le=1_024)]


class ModelSettings(Section):
    """Any other key is an option of the named model, which validates it."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    """A preset, a pretrained model, auto, or module:Class. Default: a preset that suits."""
    init: str | None = None
    """A run or saved model whose weights to start from, for fine-tuning."""
    teacher: str | None = None
    """A stronger model whose activations a Conformer learns to imitate, besides the transcripts."""
    teacher_weight: Annotated[float, Field(gt=0, le=1_000)] = 8.0
    """The weight of that loss. Lower it if the teacher is hardly better than the student."""
    tune: Literal["full", "lora", "head", "adapters"] = "full"
    """What of a pretrained model is trained. Default: what suits the model and the device."""
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 16
    """The rank of LoRA's matrices. Raise it for a large corpus or a new language."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TextSettings(Section):
    vocabulary: Literal["characters", "subwords"] = "characters"
    """Whether a recogniser writes characters or subwords. Subwords suit larger corpora."""
    subwords: Annotated[int, Field(ge=3, le=100_000)] = 128
    """The largest size of a subword vocabulary. Raise it for a larger corpus or alphabet."""
    case_and_punctuation: bool | None = None
    """Learn the corpus's case and punctuation, which takes more data. Default: only Whisper."""


class BatchSettings(Section):
    seconds: Annotated[float, Field(gt=0, le=1e6)] = 60.0
    """Seconds of audio per step, over all ranks. The default grows with the GPUs."""
    buckets: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Groups of one padded length per step, each a GPU's pass. Default on GPUs: one for each."""
    max_clip_seconds: PositiveFloat = 40.0
    """Longer training clips are left out and listed. Raise it to keep them, if memory allows."""


class OptimizerSettings(Section):
    name: Literal["adamw", "muon", "novograd", "sgd"] = "adamw"
    """The optimiser. Muon leaves all but the hidden matrices to AdamW. Retune the rate with it."""
    learning_rate: NonNegativeFloat = 1e-3
    """The peak rate, held between warm-up and decay. Lower it if the loss diverges."""
    betas: tuple[Probability, Probability] = (0.9, 0.98)
    """Decay rates of the first and second moments. SGD takes the first as its momentum."""
    weight_decay: NonNegativeFloat = 0.01
    """Applies to matrices and kernels, not to biases and norms. Raise it against overfitting."""
    clip_norm: NonNegativeFloat = 1.0
    """A gradient with a larger norm is scaled down to this. 0 turns clipping off."""


class ScheduleSettings(Section):
    warmup_steps: NonNegativeInt = 200
    """The learning rate rises from zero over these steps. Raise it if early steps diverge."""
    decay: Fraction = 0.3
    """The last fraction of the run, over which the learning rate falls to almost zero."""


class AugmentSettings(Section):
    speed: Warp = 0.1
    """Speed perturbation: each clip plays at a speed within this much of 1. 0 turns it off."""
    frequency_warp: Warp = 0.1
    """Scales frequencies by up to this fraction, besides speed, to imitate other vocal tracts."""
    frequency_sway: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """Moves formants by up to about this fraction of the mel scale. Try it with few speakers."""
    colour_db: Annotated[float, Field(ge=0, le=20)] = 0.0
    """A random equaliser of up to about this many dB. Try it if microphones will differ."""
    level_db: Annotated[float, Field(ge=0, le=40)] = 0.0
    """A random error of up to this many dB in a clip's level. No effect on standardised bins."""
    time_warp: Warp = 0.2
    """The tempo varies within a clip by up to this fraction. 0 turns it off."""
    frequency_masks: MaskCount = 2
    """SpecAugment: frequency bands masked per clip. Raise it against overfitting."""
    frequency_mask: Fraction = 0.2
    """The widest masked band, as a fraction of all bins."""
    time_masks: MaskCount = 3
    """SpecAugment: time spans masked per clip. Raise it against overfitting."""
    time_mask: Fraction = 0.05
    """The longest masked span, as a fraction of the clip."""
    join: Fraction = 0.0
    """The chance of joining a clip to another. For Whisper, that it shares its 30 s window."""
    pauses: Fraction = 0.0
    """The chance that a clip gets silence or faint noise around it. Streaming needs some."""
    shift_seconds: NonNegativeFloat = 0.0
    """Shifts each clip in time by up to this much, cutting off the excess. Suits keywords."""
    noise: Fraction = 0.0
    """The chance that a clip is mixed with noise. Default with --noise: 0.7."""
    noise_snr: tuple[Decibels, Decibels] = (10.0, 35.0)
    """The range of signal-to-noise ratios, in dB. Lower is noisier. With --noise: [0, 30]."""
    noise_folder: FolderName | None = None
    """Recordings of noise, beside any in the corpus's `_background_noise_`. --noise sets it."""
    noise_fade_steps: NonNegativeInt = 0
    """--noise starts 30 dB quieter, and fades in over these steps. Default: from scratch, some."""
    rooms: Fraction = 0.0
    """The chance that a clip reverberates, in a simulated room or one of --rooms (then 0.3)."""
    rooms_folder: FolderName | None = None
    """Room impulse responses, which take the place of simulated rooms. --rooms sets it."""
    room_rt60: tuple[Rt60, Rt60] = (0.15, 0.8)
    """The range of the simulated rooms' reverberation times, in seconds. Raise it for halls."""
    telephone: Fraction = 0.0
    """The chance that a clip is cut to a telephone's band, 300 to 3,400 Hz. Use it for calls."""

    @property
    def folders(self) -> dict[str, str]:
        """The folders of sounds that are named, by their kind: `noise` or `rooms`."""
        named = {"noise": self.noise_folder, "rooms": self.rooms_folder}
        return {kind: name for kind, name in named.items() if name is not None}

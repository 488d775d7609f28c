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
    """The model to train: a preset, a pretrained model, `auto` or your own `module:Class`. By
    default a preset is trained from scratch. With under some hundreds of hours, use `auto`, which
    chooses a pretrained model."""
    init: str | None = None
    """A run or saved model whose weights to start from. Set it to fine-tune a model of your own on
    other speech."""
    teacher: str | None = None
    """A stronger model that a Conformer learns to imitate while it learns the transcripts. Set it
    if you need a small model, and have a large one that is good at this speech."""
    teacher_weight: Annotated[float, Field(gt=0, le=1_000)] = 8.0
    """How much imitating the teacher counts in the loss. Lower it if the teacher is hardly better
    than the student."""
    tune: Literal["full", "lora", "head", "adapters"] = "full"
    """Which part of a pretrained model is trained: `full`, `lora`, `head` (the top layers), or
    `adapters` for MMS. The default suits the model and the device. Try `lora` if memory is
    short."""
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
    """Learn the corpus's case and punctuation, which by default only Whisper does. Turn it on if
    transcripts should read as sentences. It takes more data, and rules out a language model."""


class BatchSettings(Section):
    seconds: Annotated[float, Field(gt=0, le=1e6)] = 60.0
    """How many seconds of audio each step learns from, over all ranks. Lower it for more steps per
    epoch. To save memory, lower `execution.micro_batch_seconds` instead. The default grows with the
    GPUs."""
    buckets: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """How many groups of clips of similar length make up a step. Each group is padded to one
    length, and is one forward pass. On GPUs earsmith sets one per GPU, so leave it alone."""
    max_clip_seconds: PositiveFloat = 40.0
    """Longer training clips are left out and listed. Raise it to keep them, if memory allows."""


class OptimizerSettings(Section):
    name: Literal["adamw", "muon", "novograd", "sgd"] = "adamw"
    """The optimiser: `adamw`, `muon`, `novograd` or `sgd`. Muon updates only the hidden matrices,
    and leaves the rest to AdamW. Each model chooses its own. If you change it, retune the learning
    rate."""
    learning_rate: NonNegativeFloat = 1e-3
    """The peak learning rate, which is held between warm-up and decay. Lower it if the loss
    diverges."""
    betas: tuple[Probability, Probability] = (0.9, 0.98)
    """The decay rates of the running means of the gradient and of its square. SGD takes the first
    as its momentum. Leave them alone, unless you are reproducing another recipe."""
    weight_decay: NonNegativeFloat = 0.01
    """How strongly each step shrinks matrices and kernels towards zero. Biases and norms are
    exempt. Raise it against overfitting."""
    clip_norm: NonNegativeFloat = 1.0
    """A gradient with a larger norm is scaled down to this, and 0 turns clipping off. Lower it if
    the loss has sudden spikes."""


class ScheduleSettings(Section):
    warmup_steps: NonNegativeInt = 200
    """The learning rate rises from zero over these steps. Raise it if early steps diverge."""
    decay: Fraction = 0.3
    """The last fraction of the run, over which the learning rate falls to almost zero. Each model
    chooses its own, and it seldom needs changing."""


class AugmentSettings(Section):
    speed: Warp = 0.1
    """Plays each clip faster or slower by up to this fraction, which also changes its pitch. Raise
    it if the corpus has few speakers. 0 turns it off."""
    frequency_warp: Warp = 0.1
    """Scales each clip's frequencies by up to this fraction without changing its length, to imitate
    other voices. Raise it if the corpus has few speakers."""
    frequency_sway: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """Shifts parts of each clip's spectrum up or down by up to about this fraction of the mel
    scale, to imitate other voices. Try it if the corpus has few speakers."""
    colour_db: Annotated[float, Field(ge=0, le=20)] = 0.0
    """Passes each clip through a random equaliser of up to about this many dB. Try it if the model
    will meet other microphones than the corpus's."""
    level_db: Annotated[float, Field(ge=0, le=40)] = 0.0
    """Makes each clip's features louder or quieter by up to this many dB, so that the model relies
    less on loudness. It is for classifiers, and for a Conformer with `model.by_bin=false`."""
    time_warp: Warp = 0.2
    """Varies the tempo within each clip by up to this fraction. Raise it if the corpus is read at
    an even pace and real speech will not be. 0 turns it off."""
    frequency_masks: MaskCount = 2
    """How many random frequency bands SpecAugment hides in each clip. Raise it against
    overfitting."""
    frequency_mask: Fraction = 0.2
    """The greatest width of a hidden band, as a fraction of all mel bins. Raise it against
    overfitting, or lower it for a short run."""
    time_masks: MaskCount = 3
    """How many random time spans SpecAugment hides in each clip. Raise it against overfitting."""
    time_mask: Fraction = 0.05
    """The greatest length of a hidden span, as a fraction of the clip. Raise it against
    overfitting, or lower it for a short run."""
    join: Fraction = 0.0
    """The chance that a clip is joined to another, or for Whisper that it shares its 30 s window.
    Raise it if the clips are short and the model will transcribe long recordings."""
    pauses: Fraction = 0.0
    """The chance that a clip gets silence or faint noise before and after it. Raise it if the clips
    are cut tightly and real audio will have pauses. A streaming model has some by default."""
    shift_seconds: NonNegativeFloat = 0.0
    """Shifts each clip in time by up to this many seconds, and cuts off what sticks out. Use it for
    keywords, and not for sentences, which could lose a word."""
    noise: Fraction = 0.0
    """The chance that a clip is mixed with noise. `--noise` makes it 0.7. Lower it if the model
    will mostly hear clean speech."""
    noise_snr: tuple[Decibels, Decibels] = (10.0, 35.0)
    """The range of how many dB louder the speech is than the added noise. `--noise` makes it `[0,
    30]`. Lower it if the model will be used in louder places."""
    noise_folder: FolderName | None = None
    """A folder of noise recordings to mix into the clips, besides any in the corpus's
    `_background_noise_`. Set it, or `--noise`, if the model will be used in noisy places."""
    noise_fade_steps: NonNegativeInt = 0
    """The noise of `--noise` starts 30 dB quieter, and reaches its full level over this many steps.
    earsmith chooses it for a model from scratch. Raise it if noise delays the first words."""
    rooms: Fraction = 0.0
    """The chance that a clip gets the echo of a room, simulated or from `--rooms`, which makes it
    0.3. Raise it if speakers will be far from the microphone."""
    rooms_folder: FolderName | None = None
    """A folder of impulse responses, which are recordings of how rooms echo. Set it, or `--rooms`,
    to use real rooms in place of simulated ones."""
    room_rt60: tuple[Rt60, Rt60] = (0.15, 0.8)
    """The range of the seconds that a simulated room's echo takes to die away. Raise it for
    halls."""
    telephone: Fraction = 0.0
    """The chance that a clip is cut to a telephone's band, 300 to 3,400 Hz. Use it for calls."""

    @property
    def folders(self) -> dict[str, str]:
        """The folders of sounds that are named, by their kind: `noise` or `rooms`."""
        named = {"noise": self.noise_folder, "rooms": self.rooms_folder}
        return {kind: name for kind, name in named.items() if name is not None}

"""The settings that decide what is learnt. A run resolves them once and then keeps them.

The defaults here are only fallbacks: each model chooses its own to suit the corpus and the devices.
"""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from earsmith.settings.section import Section

MAX_MASKS = 20

Fraction = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Warp = Annotated[float, Field(ge=0, le=0.5)]
MaskCount = Annotated[int, Field(ge=0, le=MAX_MASKS)]


class ModelSettings(Section):
    """Further keys are the options of the model that is named, which checks them itself."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    """A preset, a pretrained model, or module:Class. Default: one that suits the job."""
    init: str | None = None
    """A run or a saved model whose weights to start from."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TextSettings(Section):
    vocabulary: Literal["characters", "subwords"] = "characters"
    """What a recogniser's outputs are."""
    subwords: Annotated[int, Field(ge=3, le=100_000)] = 128
    """The most outputs that a vocabulary of subwords has."""


class BatchSettings(Section):
    seconds: Annotated[float, Field(gt=0, le=1e6)] = 60.0
    """Audio in one step, over all ranks."""
    max_clip_seconds: PositiveFloat = 40.0
    """A longer training clip is left out, and listed."""


class OptimizerSettings(Section):
    name: Literal["adamw", "novograd", "sgd"] = "adamw"
    """The optimiser."""
    learning_rate: NonNegativeFloat = 1e-3
    """The rate that is held between warm-up and decay."""
    betas: tuple[Probability, Probability] = (0.9, 0.98)
    """Decay of the first and second moments. SGD takes the first as its momentum."""
    weight_decay: NonNegativeFloat = 0.01
    """On matrices and kernels, not on biases and norms."""
    clip_norm: NonNegativeFloat = 1.0
    """The longest that a step's gradient may be; 0 for no clipping."""


class ScheduleSettings(Section):
    warmup_steps: NonNegativeInt = 200
    """The rate rises from zero over this many steps."""
    decay: Fraction = 0.3
    """It falls to almost zero over this last part of the run."""


class AugmentSettings(Section):
    speed: Warp = 0.1
    """Each clip is played at a speed within this much of 1."""
    frequency_warp: Warp = 0.1
    """Frequencies are scaled by up to this much more, as by another speaker's vocal tract."""
    frequency_sway: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """Formants move apart or together, by up to about this part of the mel scale."""
    colour_db: Annotated[float, Field(ge=0, le=20)] = 0.0
    """A smooth change in tone of up to about this much, as by another microphone."""
    level_db: Annotated[float, Field(ge=0, le=40)] = 0.0
    """A clip's loudness is misjudged by up to this much. Void if each mel bin is standardised."""
    time_warp: Warp = 0.2
    """The tempo sways within a clip by up to this much."""
    frequency_masks: MaskCount = 2
    """SpecAugment: bands hidden in each clip."""
    frequency_mask: Fraction = 0.2
    """The widest band, as a part of all bins."""
    time_masks: MaskCount = 3
    """SpecAugment: spans hidden in each clip."""
    time_mask: Fraction = 0.05
    """The longest span, as a part of the clip."""
    join: Fraction = 0.0
    """The chance that a clip is joined to another, if the two are no longer than the longest."""
    shift_seconds: NonNegativeFloat = 0.0
    """Each clip is moved by up to this much, and loses what is pushed off its end."""
    noise: Fraction = 0.0
    """The chance that a clip is mixed with one of the corpus's `_background_noise_` files."""
    noise_snr: tuple[float, float] = (10.0, 35.0)
    """The lowest and highest ratio of clip to noise, in decibels."""

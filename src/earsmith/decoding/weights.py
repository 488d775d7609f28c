"""How much a language model has to say."""

from dataclasses import dataclass

BEAM_WIDTH = 32
HOT_BONUS = 8.0


@dataclass(frozen=True)
class LmWeights:
    """The defaults serve a model that has no dev split to tune them on."""

    lm_weight: float = 0.5
    """On a word's natural log-probability."""
    word_bonus: float = 1.5
    unknown_letter: float = -0.7
    """The log10 probability of each letter of a word that the language model lacks."""

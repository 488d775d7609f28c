"""The weights of a language model in beam search. Importing this module does not load numba."""

from dataclasses import dataclass

BEAM_WIDTH = 32
HOT_BONUS = 8.0


@dataclass(frozen=True)
class LmWeights:
    """The defaults are for a model that has no dev split to tune them on."""

    lm_weight: float = 0.5
    """Multiplies each word's natural log-probability."""
    word_bonus: float = 1.5
    """Added for each word, to offset the language model's preference for fewer words."""
    unknown_letter: float = -0.7
    """The log10 probability of each letter of a word that the language model lacks."""

"""`load`: a model that stays in memory, for programs."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.recogniser import Recogniser
from earsmith.inference.loading import ModelSource, load_recogniser


def load(
    model: str | Path,
    *,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    language: str | None = None,
    device: str | None = None,
    network: str | None = None,
) -> Recogniser:
    """Load a model once, and return a `Recogniser` that transcribes with it many times.

    `model` is a run, a saved or exported model, or a Hugging Face model. The other arguments say
    how it decodes, here and in `evaluate`, `transcribe` and `serve`. Without a language model, hot
    words, a word bonus or a beam width, decoding is greedy.

    - `lm` is an ARPA language model, for a CTC model. By default an export uses its own, if it has
      one, and `"none"` turns that off.
    - `lm_weight` is how much the language model counts, and `word_bonus` is what each word adds to
      a candidate's score: raise it if words go missing. With a language model, both are by default
      tuned on the run's dev split, or else are 0.5 and 1.5. A weight that you give turns the tuning
      off, and the bonus is then by default three times that weight.
    - `hotwords` are names or terms to favour, and `hotword_bonus` is how strongly, by default 8.
      Whisper takes no bonus.
    - `beam_width` is how many candidates a beam search keeps, by default 32 for CTC and 1 for
      Whisper. More are slower. A transducer has no beam search.
    - `language` is the code of the speech's language, such as `de`. Without it, Whisper takes the
      one that it was tuned on, or detects it. It also chooses MMS's adapter.
    - `device` is `cpu`, `cuda`, or by default `auto`, which takes a GPU if there is one. An export
      runs on the CPU.
    - `network` is the `module:Class` of your own network, if the model has one. earsmith imports it
      only if you name it.
    """
    options = DecodingOptions(
        lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width, language
    )
    return load_recogniser(ModelSource.find(model, network), options, device)

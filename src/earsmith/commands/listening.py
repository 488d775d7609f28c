"""A model with its language model, whose weights are the user's, the saved ones, or newly tuned."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earsmith.console import note
from earsmith.decoding.weights import LmWeights
from earsmith.errors import UserError
from earsmith.inference.backend import Backend
from earsmith.inference.listener import Listener
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import EXPORTED_LM, HEADER
from earsmith.runs.records import LM_WEIGHTS, ResultCache
from earsmith.store.of_run import store_of_run

if TYPE_CHECKING:
    from earsmith.decoding.decoder import BeamDecoder

MAX_BEAM_WIDTH = 4_096
NO_LM = "none"


@dataclass(frozen=True)
class Decoding:
    """What the user asked for."""

    lm: str | Path | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    hotwords: Sequence[str] = ()
    hotword_bonus: float | None = None
    beam_width: int | None = None

    def __post_init__(self) -> None:
        if self.beam_width is not None and not 1 <= self.beam_width <= MAX_BEAM_WIDTH:
            raise UserError(f"--beam-width is {self.beam_width}. Give 1 to {MAX_BEAM_WIDTH:,}.")
        for name, least in (("lm_weight", 0), ("word_bonus", -100), ("hotword_bonus", -100)):
            if (value := getattr(self, name)) is not None and not least <= value <= 100:
                raise UserError(f"--{name.replace('_', '-')} is {value:g}. Give {least} to 100.")
        if isinstance(self.hotwords, str):
            object.__setattr__(self, "hotwords", [self.hotwords])

    def lm_for(self, folder: Path | None) -> Path | None:
        """An export brings its own, unless another or `none` is named."""
        if self.lm is None and folder and (folder / EXPORTED_LM).exists():
            return folder / EXPORTED_LM
        return None if self.lm is None or self.lm == NO_LM else Path(self.lm)


def saved_folder(model: str | Path) -> Path | None:
    """None for a model that is not earsmith's own."""
    places = (Path(model), Path(model) / "model")
    return next((folder for folder in places if (folder / HEADER).is_file()), None)


def lm_of_run(run: Run | None, folder: Path | None, named: str | Path | None) -> Path | None:
    """The language model to ship: the one that is named, or else the one given to `train`."""
    own = read_settings(run).evaluation.lm if run and named is None else None
    if own and not Path(own).exists():
        raise UserError(f"The run's language model {own} is gone. Add --lm FILE, or --lm none.")
    return Decoding(named or own).lm_for(folder)


def listener_for(backend: Backend, model: str | Path, asked: Decoding, *stores: Path) -> Listener:
    """`stores` are further places where the run's store may have moved to."""
    folder = saved_folder(model)
    lm = asked.lm_for(folder)
    if not lm and asked.lm_weight is not None:
        raise UserError("--lm-weight needs a language model. Add --lm FILE.arpa.")
    if not (lm or asked.hotwords or asked.beam_width or asked.word_bonus):
        return Listener(backend)
    if backend.vocabulary.kind == "labels":
        raise UserError(
            f"{model} is a classifier, which has no words. Leave out --lm and the like."
        )
    from earsmith.decoding.decoder import BeamDecoder

    decoder = BeamDecoder.open(lm, backend.vocabulary, backend.normaliser, asked.hotwords)
    weights = decoder.weights
    if lm and asked.lm_weight is None:
        weights = _tuned(backend, decoder, folder, stores)
    elif lm and asked.lm_weight is not None:
        weights = LmWeights(
            asked.lm_weight, asked.lm_weight * weights.word_bonus / weights.lm_weight
        )
    if asked.word_bonus is not None:
        weights = replace(weights, word_bonus=asked.word_bonus)
    hot_bonus = decoder.hot_bonus if asked.hotword_bonus is None else asked.hotword_bonus
    width = asked.beam_width or decoder.width
    return Listener(backend, replace(decoder, weights=weights, width=width, hot_bonus=hot_bonus))


def described(listener: Listener, lm: Path | None) -> dict[str, Any] | None:
    if not (lm and listener.decoder):
        return None
    decoder = listener.decoder
    return {"name": lm.name, "digest": decoder.model.digest, **asdict(decoder.weights)}


def _tuned(
    backend: Backend, decoder: "BeamDecoder", folder: Path | None, stores: Sequence[Path]
) -> LmWeights:
    records = ResultCache.of(folder / LM_WEIGHTS, folder) if folder else None
    with suppress(KeyError, TypeError):
        saved = LmWeights(**(records.read() if records else {})[decoder.model.digest])
        if all(map(math.isfinite, asdict(saved).values())):
            return saved
    run = Run.of_model(folder) if folder else None
    store = store_of_run(run, *stores) if run else None
    if not (records and store and len(dev := store.split("dev"))):
        note("There is no dev split of this model's to tune the language model on: using defaults.")
        return decoder.weights
    from earsmith.inference.tuning import tune

    weights = tune(backend, decoder, dev)
    is_saved = records.add(decoder.model.digest, asdict(weights))
    note(
        f"Tuned on dev: --lm-weight {weights.lm_weight:g} --word-bonus {weights.word_bonus:g}. "
        + (f"Saved in {records.path}." if is_saved else f"{records.path} cannot be written.")
    )
    return weights

"""What a clip's transcript is, for a model that may not have been trained on its store."""

from collections.abc import Callable
from dataclasses import replace

from earsmith.inference.backend import Backend
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser


def normaliser_for(backend: Backend, clips: Clips) -> Normaliser:
    """A model from elsewhere does not say its language."""
    normaliser = backend.normaliser
    if normaliser.language == UNKNOWN and not any(map(str.isdecimal, backend.vocabulary.tokens)):
        return replace(normaliser, language=clips.store.normaliser.language)
    return normaliser


def references(backend: Backend, clips: Clips) -> list[str]:
    if backend.vocabulary.kind == "labels":
        return list(clips.column("text").to_pylist())
    return list(map(normaliser_for(backend, clips), clips.column("raw_text").to_pylist()))


def cleaner(backend: Backend, clips: Clips) -> Callable[[str], str]:
    """For the model's own text: one from elsewhere may write punctuation."""
    vocabulary = backend.vocabulary
    punctuates = any(token in ".,-?!" for token in vocabulary.tokens if token)
    return normaliser_for(backend, clips) if punctuates and vocabulary.kind != "labels" else str

"""Running an export in CTranslate2, without PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from earsmith.errors import UserError, require_extra
from earsmith.families.recogniser import Audio
from earsmith.families.seq2seq.backend import Alignment, Generated
from earsmith.features.whisper_mel import whisper_features
from earsmith.machine.cores import usable_cores
from earsmith.text.whisper_tokenizer import WhisperTokenizer

# CTranslate2 writes at most half of the decoder's 448 positions.
MOST_TOKENS = 224
MOST_WORKERS = 4


class CTranslate2Backend:
    # Batching gains little on a CPU, and in int8 it can change a result.
    batch_windows = 1

    def __init__(self, folder: Path, tokenizer: WhisperTokenizer, workers: int = 1) -> None:
        require_extra("ctranslate2", "whisper", "Running a CTranslate2 export")
        import ctranslate2

        self._tokenizer, self._view = tokenizer, ctranslate2.StorageView.from_array
        self._folder = folder
        try:
            self._model = ctranslate2.models.Whisper(
                str(folder), inter_threads=workers, intra_threads=usable_cores() // workers
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{folder} is damaged ({error}). Export it again.") from error

    def for_many_clients(self) -> tuple[Self, int]:
        """A window shares out badly over cores, so several go side by side, on the same weights."""
        workers = min(usable_cores(), MOST_WORKERS)
        return type(self)(self._folder, self._tokenizer, workers), workers

    def encode(self, clips: Sequence[Audio]) -> Any:
        features = np.stack([whisper_features(clip, self._model.n_mels) for clip in clips])
        return self._model.encode(self._view(features))

    def language_probabilities(self, encoded: Any) -> list[dict[str, float]]:
        found = self._model.detect_language(encoded)
        return [{token[2:-2]: probability for token, probability in one} for one in found]

    def generate(
        self, encoded: Any, prompts: list[list[int]], seconds: Sequence[float], beam_width: int
    ) -> list[Generated]:
        results = self._model.generate(
            encoded,
            prompts,
            beam_size=beam_width,
            max_length=2 * MOST_TOKENS,
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            Generated(
                ids := result.sequences_ids[0],
                has_ended=len(ids) < MOST_TOKENS,
                log_probability=result.scores[0] * len(ids) / (len(ids) + 1),
                no_speech=result.no_speech_prob,
            )
            for result in results
        ]

    def align(
        self, encoded: Any, clip: int, prompt: list[int], ids: list[int], frames: int
    ) -> Alignment:
        # It adds the prompt's last token itself, and counts the frames before the encoder's stride.
        (result,) = self._model.align(encoded, prompt[:-1], [ids], 2 * frames)
        rows, times = np.array(result.alignments or [(0, 0)]).T
        entries = np.searchsorted(rows, np.arange(len(ids) + 1)).clip(max=len(rows) - 1)
        return Alignment(times[entries], np.array(result.text_token_probs))

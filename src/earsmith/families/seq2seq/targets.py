"""The token sequence that Whisper is taught for one window."""

from collections.abc import Sequence
from itertools import accumulate

from earsmith.families.model import ClipTarget
from earsmith.features.whisper_mel import FRAME_SAMPLES, WINDOW_SAMPLES
from earsmith.text.whisper_tokenizer import PREVIOUS, WhisperTokenizer

# Beside its text, a window takes the prompt and the end token, and a clip may take two times.
WINDOW_TOKENS, CLIP_TOKENS = 5, 2


def window_sequence(
    tokenizer: WhisperTokenizer,
    clips: Sequence[ClipTarget],
    earlier: Sequence[ClipTarget],
    *,
    times: bool,
    most_tokens: int,
) -> list[int]:
    """The prompt, the text and the end token. The text of `earlier` comes first, as far as fits."""
    prompt = tokenizer.prompt(tokenizer.language, times=times)
    sequence = [*prompt, *_text(tokenizer, clips, times), tokenizer.end]
    # Stock runtimes give a window at most half of the decoder's positions as context.
    room = min(most_tokens - len(sequence), most_tokens // 2) - 1
    context = _text(tokenizer, earlier, times)[-room:] if room > 0 else []
    return [tokenizer.ids[PREVIOUS], *context, *sequence] if context else sequence


def _text(tokenizer: WhisperTokenizer, clips: Sequence[ClipTarget], times: bool) -> list[int]:
    if not times:
        return [token for clip in clips for token in clip.ids]
    ids, window_start = [], 0
    for clip, end in zip(clips, accumulate(clip.samples for clip in clips), strict=True):
        start = end - clip.samples
        if end - window_start > WINDOW_SAMPLES + len(clips):  # Earlier text may span two windows.
            window_start = start
        first, last = (
            min(at - window_start, WINDOW_SAMPLES) // FRAME_SAMPLES for at in (start, end)
        )
        ids += [tokenizer.first_time + first, *clip.ids, tokenizer.first_time + last]
    return ids

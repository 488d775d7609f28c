"""Beam search over a batch of clips, in PyTorch. With a beam of one it is greedy decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from earsmith.families.seq2seq.backend import Generated
from earsmith.families.seq2seq.loops import is_runaway
from earsmith.models.pretrained.whisper_network import DecoderState, KeysValues, Whisper
from earsmith.text.whisper_tokenizer import START, WhisperTokenizer

# Looking for a loop takes time, so it is done after every so many tokens.
LOOP_CHECK_TOKENS = 4


@dataclass
class _Beam:
    """One clip's search."""

    seconds: float
    no_speech: float
    live: list[list[int]]
    finished: list[Generated] = field(default_factory=list)

    def finish(self, ids: list[int], score: float, has_ended: bool) -> None:
        self.finished.append(Generated(ids, has_ended, score / (len(ids) + 1), self.no_speech))

    @property
    def best(self) -> Generated:
        """A loop is likely by its nature, so any hypothesis that ended comes before one."""
        return max(self.finished, key=lambda one: (one.has_ended, one.log_probability))


def beam_search(
    network: Whisper,
    tokenizer: WhisperTokenizer,
    audio: list[KeysValues],
    prompts: list[list[int]],
    seconds: Sequence[float],
    width: int,
) -> list[Generated]:
    """The prompts have one length. A clip's search ends once `width` hypotheses have."""
    device, state = audio[0].keys.device, DecoderState(audio)
    room = network.config.max_target_positions - len(prompts[0])
    decoded = network.decode(torch.tensor(prompts, device=device), state)
    start = prompts[0].index(tokenizer.ids[START])
    no_speech = network.logits(decoded[:, start]).softmax(1)[:, tokenizer.no_speech].tolist()
    beams = [_Beam(*facts, live=[[]]) for facts in zip(seconds, no_speech, strict=True)]
    never = torch.tensor(tokenizer.suppressed, dtype=torch.long, device=device)
    active, scores = beams, torch.zeros(len(beams), device=device)
    for length in range(1, room + 1):
        logits = network.logits(decoded[:, -1]).index_fill_(1, never, -torch.inf)
        if length == 1:
            logits[:, list(tokenizer.suppressed_first)] = -torch.inf
        totals = (scores[:, None] + logits.log_softmax(1)).view(len(active), -1)
        # At most half of these end a hypothesis, so enough are left to go on.
        best_totals, places = (found.tolist() for found in totals.topk(2 * width))
        going, kept, rows_per_clip = [], [], len(scores) // len(active)
        for clip, beam in enumerate(active):
            candidates = zip(best_totals[clip], places[clip], strict=True)
            extended = _extend(beam, list(candidates), width, tokenizer)
            is_stuck = length % LOOP_CHECK_TOKENS == 0 and is_runaway(
                beam.live[0], beam.seconds, tokenizer
            )
            if len(beam.finished) >= width:
                continue
            if is_stuck or length == room:
                beam.finish(beam.live[0], extended[0][1], has_ended=False)
                continue
            going.append(clip)
            kept += [(clip * rows_per_clip + row, score) for row, score in extended]
        if not going:
            break
        _keep(state, going, [row for row, _ in kept], len(active), device)
        active = [active[clip] for clip in going]
        scores = torch.tensor([score for _, score in kept], device=device)
        last = [[ids[-1]] for beam in active for ids in beam.live]
        decoded = network.decode(torch.tensor(last, device=device), state)
    return [beam.best for beam in beams]


def _extend(
    beam: _Beam, candidates: list[tuple[float, int]], width: int, tokenizer: WhisperTokenizer
) -> list[tuple[int, float]]:
    """Take the best continuations. Returns for each live one its parent's row, and its score."""
    live, extended = list[list[int]](), []
    for order, (score, place) in enumerate(candidates):
        row, token = divmod(place, len(tokenizer))
        if token == tokenizer.end:
            if order < width:
                beam.finish(beam.live[row], score, has_ended=True)
        elif len(live) < width:
            live.append([*beam.live[row], token])
            extended.append((row, score))
    beam.live = live
    return extended


def _keep(
    state: DecoderState, clips: list[int], rows: list[int], count: int, device: torch.device
) -> None:
    """Drop the clips that are done, of `count`, and put each hypothesis's past in its row."""
    if len(clips) < count:
        chosen: Tensor = torch.tensor(clips, device=device)
        state.audio = [layer.take(chosen) for layer in state.audio]
    if rows != list(range(len(state.text[0].keys))):
        chosen = torch.tensor(rows, device=device)
        state.text = [layer.take(chosen) for layer in state.text]

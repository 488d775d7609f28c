import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from earsmith.families.transducer import loss
from earsmith.families.transducer.loss import tdt_losses

OUTPUTS, WIDTH = 5, 6


def sum_over_paths(logits, target, durations, frame=0, place=0):
    """The probability of finishing from this cell. `logits` is (frames, places, outputs + ...)."""
    tokens, jumps = (
        part.softmax(0) for part in logits[frame, place].split([OUTPUTS, len(durations)])
    )
    total = logits.new_zeros(())
    for jump, chance in zip(durations, jumps, strict=True):
        lands = frame + jump
        if jump and lands == len(logits) and place == len(target):
            total = total + tokens[0] * chance
        if jump and lands < len(logits):
            total = total + tokens[0] * chance * sum_over_paths(
                logits, target, durations, lands, place
            )
        if place < len(target) and lands < len(logits):
            rest = sum_over_paths(logits, target, durations, lands, place + 1)
            total = total + tokens[target[place]] * chance * rest
    return total


def inputs(clips, durations):
    torch.manual_seed(0)
    head = torch.nn.Linear(WIDTH, OUTPUTS + len(durations))
    frames, targets = zip(*clips, strict=True)
    encoded = torch.randn(len(clips), max(frames) + 1, WIDTH, requires_grad=True)
    predicted = torch.randn(len(clips), max(map(len, targets)) + 1, WIDTH, requires_grad=True)
    return head, encoded, predicted, frames, targets


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.lists(st.integers(1, OUTPUTS - 1), max_size=3)),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([(0, 1, 2, 3, 4), (0, 1), (0, 1, 3), (1, 2)]),
    st.sampled_from([OUTPUTS, 7 * OUTPUTS, 10**6]),
)
def test_the_loss_and_its_gradient_are_those_of_a_sum_over_all_paths(clips, durations, chunk):
    head, encoded, predicted, frames, targets = inputs(clips, durations)

    def joint(audio, text):
        return head((audio + text).relu())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loss, "CPU_CHUNK_LOGITS", chunk)
        ours = tdt_losses(
            joint, encoded, predicted, frames, targets, outputs=OUTPUTS, durations=durations
        )
    logits = joint(encoded[:, :, None], predicted[:, None]).double()
    chances = [sum_over_paths(logits[at, :n], ids, durations) for at, (n, ids) in enumerate(clips)]
    torch.testing.assert_close(ours, -torch.stack(chances).log().float())
    if possible := [-chance.log() for chance in chances if chance]:
        weights = [encoded, predicted, *head.parameters()]
        expected = torch.autograd.grad(sum(possible), weights)
        torch.testing.assert_close(
            torch.autograd.grad(ours[ours.isfinite()].sum(), weights), expected
        )


def test_only_a_chunk_of_the_logits_exists_at_a_time(monkeypatch):
    outputs, kept, sizes = 2_000, [], []
    head, encoded = torch.nn.Linear(WIDTH, outputs + 2), torch.randn(4, 50, WIDTH)
    monkeypatch.setattr(loss, "CPU_CHUNK_LOGITS", 100 * outputs)

    def joint(audio, text):
        sizes.append(len(audio))
        return head(audio + text)

    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.numel()) or t, lambda t: t
    ):
        given = encoded, torch.randn(4, 21, WIDTH), [50] * 4, [[1] * 20] * 4
        losses = tdt_losses(joint, *given, outputs=outputs, durations=(0, 1))
    losses.sum().backward()
    assert max(sizes) == 100
    assert sum(kept) < 4 * 50 * 21 * outputs / 20
    assert head.weight.grad.isfinite().all()

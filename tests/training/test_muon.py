import pytest
import torch

from earsmith.settings.recipe import OptimizerSettings
from earsmith.training.muon import orthogonalised
from earsmith.training.optimizers import build_optimizer, optimizer_state


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(24, 60), (60, 24), (24, 24)])
def test_singular_values_come_near_to_one_and_keep_their_vectors(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    scales = torch.tensor([1e-9, 1, 1e4])[:, None, None]
    found = orthogonalised(scales * left * torch.logspace(0, -1.3, 24) @ right, dtype).float()
    in_basis = left.mT @ found @ right.mT
    values = in_basis.diagonal(dim1=1, dim2=2)
    assert 0.6 < values.min() < values.max() < 1.3
    assert (in_basis - values.diag_embed()).abs().max() < 0.1


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalised(torch.zeros(2, 8, 5), torch.bfloat16).any()


def test_hidden_matrices_step_as_in_pytorchs_muon_and_the_rest_as_in_adamw():
    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(*map(torch.nn.Linear, (9, 16, 40), (16, 40, 3)))

    ours, theirs, start = network(), network(), network()
    optimizer = build_optimizer(ours, OptimizerSettings(name="muon", weight_decay=0))
    others = [one for one in theirs.parameters() if one is not theirs[1].weight]
    references = [
        torch.optim.Muon([theirs[1].weight], 1e-3, 0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 1e-3, (0.9, 0.98), weight_decay=0),
    ]
    for _ in range(5):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for one in (optimizer, *references):
            one.step()
    moved, expected = (one[1].weight - start[1].weight for one in (ours, theirs))
    assert (moved - expected).norm() < 0.35 * expected.norm()
    for layer in (0, 2):
        torch.testing.assert_close(ours[layer].weight, theirs[layer].weight)
    assert {"1.weight/momentum", "1.bias/exp_avg"} <= optimizer_state(optimizer, ours).keys()

"""The head's hand-written gradient, against torch's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vocabmove.models.embeddings.training.head.gradients import Sample, Trust

pytestmark = pytest.mark.models
GROUPS = [0, 0, 1, 2, 2, 2, 3]  # the last class is all the tokens that stay


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([0, 0.7, 1]), st.sampled_from([0, 0.8]))
def test_the_two_errors_add_up_to_the_gradient(seed, between, within):
    import torch

    torch.manual_seed(seed)
    states, others, targets = torch.randn(300, 4), torch.randn(300), torch.randint(7, (300,))
    rows, teacher, group_of = torch.randn(6, 4), torch.randn(6, 4), torch.tensor(GROUPS)
    errors = list(
        Sample(states, others, targets, group_of, teacher, Trust(between, within), 0.5).errors(rows)
    )

    members = torch.nn.functional.one_hot(group_of).float()
    true = torch.nn.functional.one_hot(targets, 7).float()
    ours, theirs = (
        torch.column_stack([states @ table.T, others]).softmax(1)
        for table in (rows.requires_grad_(), teacher)
    )
    totals = (ours @ members).log()
    loss = -((between * theirs + (1 - between) * true) @ members * totals).sum()
    loss = loss - ((within * theirs + (1 - within) * true) * (ours.log() - totals[:, group_of])).sum()
    (0.5 * loss / 300).backward()

    assert sum(each.loss for each in errors) == pytest.approx(0.5 * loss.item() / 300, rel=1e-4)
    gradient = sum((each.between + each.within)[:-1] @ each.states for each in errors)
    assert torch.allclose(gradient, -rows.grad, atol=1e-5)

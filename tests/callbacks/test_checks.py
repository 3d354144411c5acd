"""The model's checks of itself speak when a number misleads, and only then."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from lit_cs._util.estimates import mean_auroc, stratified_mean


def test_the_estimates_agree_with_scikit_learn_and_with_the_spread_of_draws():
    generator = torch.Generator().manual_seed(0)
    has = (torch.arange(500) % 10 == 0)[:, None]
    weight = torch.rand(500, 1, generator=generator).double()
    scores = (torch.randn(500, 1, generator=generator) + has).round()
    found = mean_auroc(scores, has, weight, torch.arange(500))
    assert found.value == pytest.approx(roc_auc_score(has, scores, sample_weight=weight[:, 0]), abs=1e-3)
    group = torch.arange(500) // 5
    draws = [
        stratified_mean(torch.randn(100, generator=generator)[group], weight[:, 0], group % 2, group)
        for _ in range(300)
    ]
    assert np.mean([draw.error for draw in draws]) == pytest.approx(np.std([draw.value for draw in draws]), rel=0.12)

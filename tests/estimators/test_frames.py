"""The estimators, given what other libraries hand over, and in a process that others share."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import make_loans
from numpy.testing import assert_allclose

from lit_cs.estimators import NetClassifier

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning", "ignore:X does not have valid feature names")
LOANS = make_loans(100).astype({"opened": "datetime64[ns]"})
X = LOANS[["income", "age", "region", "owner", "opened"]]


def fitted(x=X):
    options = {"trainer.max_epochs": 1, "data.sampler.min_steps": 10, "data.batch_size": 64, "model.scheduler": None}
    return NetClassifier(options=options | {"data.folds": 2}).fit(x, LOANS["status"])


@pytest.fixture(scope="module")
def model():
    return fitted()


def as_arrow(frame):
    """It goes the way of a polars frame, which has `to_pandas` too."""
    table = pa.Table.from_pandas(frame)
    return table.set_column(4, "opened", table["opened"].cast(pa.date32()))


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda x: x.to_numpy().tolist(), as_arrow], ids=["array", "list", "arrow"]
)
def test_the_same_rows_in_another_form_give_the_same_model_and_answers(convert, model):
    assert_allclose(model.predict_proba(convert(X)), model.predict_proba(X))
    assert_allclose(fitted(convert(X)).predict_proba(convert(X)), model.predict_proba(X))


def test_float64_as_torch_s_default_changes_nothing_and_is_kept(model):
    expected = model.predict_proba(X)
    torch.set_default_dtype(torch.float64)
    try:
        found = pickle.loads(pickle.dumps(fitted())).predict_proba(X)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert_allclose(found, expected, atol=1e-6)


def test_fits_in_two_threads_give_what_one_alone_gives(model):
    with ThreadPoolExecutor(2) as pool:
        for other in pool.map(fitted, [X, X]):
            assert_allclose(other.predict_proba(X), model.predict_proba(X))

"""However a table is saved, it gives the clean table or a refusal, and never another table."""

import numpy as np
import pandas as pd
import pytest
from forms import FORMS, random_columns, sample_columns, saved_in
from torch.testing import assert_close

from lit_cs import UserError
from lit_cs.data import TableDataModule
from lit_cs.tables.encoding import TableEncoding

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")


def splits_of(source):
    return TableDataModule(path=source, target="status", val_fraction=0, test_fraction=0).splits


def predicted_inputs(trained, path):
    encoding = TableEncoding.from_dict(trained.encoding)
    chunks = encoding.encoded(encoding.chunks(path, encoding.dialect, 1000))
    return np.concatenate([x for _, x in chunks])


def assert_same(path, clean):
    """At `fit` and at `predict`. The clean table comes from a DataFrame, and so through none of the layout's code."""
    found = splits_of(path)
    assert found.class_names == clean.class_names and found.train.y.equal(clean.train.y)
    assert_close(found.train.x, clean.train.x)
    np.testing.assert_allclose(predicted_inputs(clean, path), clean.train.x, rtol=1e-6)


@pytest.fixture(scope="module")
def clean():
    return splits_of(pd.DataFrame(sample_columns()))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_needs_no_flag(form, clean):
    assert_same(saved_in([form], sample_columns(), "table"), clean)


def test_a_workbook_needs_no_flag_in_all_forms_at_once(clean):
    assert_same(saved_in(FORMS, sample_columns(), "table"), clean)


def test_random_tables_in_random_forms():
    refused = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        columns = random_columns(rng)
        forms = [name for name in FORMS if rng.random() < 0.2]
        try:
            assert_same(saved_in(forms, columns, "table"), splits_of(pd.DataFrame(columns)))
        except UserError as error:
            refused.append((seed, forms, str(error)))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {list(columns)} as {forms}") from error
    assert len(refused) <= 3, refused

"""Dicts and tuples of tensors, tokens, a collate_fn and groups."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Given, trainer
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import lit_cs
from lit_cs import DataWarning, UserError
from lit_cs.data import DatasetModule
from lit_cs.tasks import Classifier, Regressor

RNG = np.random.default_rng(0)
Y = (np.arange(200) % 5 == 0).astype(int)
# bfloat16 cannot tell 1001 from 1000.
TEXTS = [[*RNG.integers(1, 20, RNG.integers(1, 6)).tolist(), 1000 + label] for label in Y.tolist()]
IDS = pad_sequence([torch.tensor(text) for text in TEXTS], batch_first=True)
FAST = {"optimizer": lambda parameters: torch.optim.Adam(parameters, 0.05)}


class Words(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.words = nn.Embedding(1002, 4, padding_idx=0)
        self.head = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, outputs))

    def forward(self, x):
        return self.head(self.words(x["ids"] if isinstance(x, dict) else x).sum(1))


class CastingWords(Words):
    def forward(self, x):
        return super().forward(x.long())


def padded(items):
    ids = pad_sequence([torch.tensor(item["text"]) for item in items], batch_first=True)
    return {"ids": ids}, [item["label"] for item in items]


ITEMS = [{"text": text, "label": ["common", "rare"][label]} for text, label in zip(TEXTS, Y, strict=True)]


@pytest.mark.parametrize(
    ("options", "precision"), [({"folds": 2, "num_workers": 1}, "32-true"), ({"val_fraction": 0.2}, "bf16-true")]
)
def test_texts_of_any_length_train_save_and_predict(options, precision):
    data = DatasetModule(train=ITEMS, test=ITEMS, collate_fn=padded, batch_size=16, **options)
    (run := trainer(max_epochs=4, precision=precision)).fit(task := Classifier(network=Words, **FAST), data)
    assert run.test(task, data, verbose=False)[0]["test/recall/rare"] == 1
    run.save_checkpoint("words.ckpt")
    loaded = lit_cs.load("words.ckpt", allow_modules=[__name__])
    table = loaded.predict({"ids": IDS})
    assert table["prediction"].tolist() == [item["label"] for item in ITEMS]
    pd.testing.assert_frame_equal(loaded.predict(ITEMS, collate_fn=padded), table, atol=1e-5)
    for wrong, message in (({"words": IDS}, "lacks 'ids'"), (IDS, "takes a dict"), (TensorDataset(IDS), "collate_fn=")):
        with pytest.raises(UserError, match=message):
            loaded.predict(wrong)


def test_an_image_beside_numbers_reaches_the_network_as_it_is():
    seen = []

    class Both(nn.Module):
        def __init__(self, shapes, outputs):
            super().__init__()
            self.head = nn.Linear(1 + shapes[1][0], outputs)

        def forward(self, x):
            seen.append(x)
            return self.head(torch.cat([x[0].float().mean((1, 2, 3))[:, None] / 255, x[1].float()], 1))

    images, numbers = torch.randint(256, (200, 3, 4, 4), dtype=torch.uint8), torch.randn(200, 2).double() + 3
    items = list(zip(zip(images, numbers, strict=True), numbers[:, 0], strict=True))
    (run := trainer(max_epochs=1)).fit(task := Regressor(network=Both), DatasetModule(train=items, batch_size=200))
    assert type(seen[-1]) is tuple and [part.dtype for part in seen[-1]] == [torch.uint8, torch.float64]
    assert_close(seen[-1][1].sort(0).values, numbers.sort(0).values)
    error = (task.cost_sensitive.predict((images, numbers))["prediction"] - numbers[:, 0].numpy()).abs().mean()
    assert run.test(task, DataLoader(items, 64), verbose=False)[0]["test/mae"] == pytest.approx(error, rel=1e-4)
    with pytest.raises(UserError, match="network= of your own"):
        trainer().fit(Regressor(), DatasetModule(train=items))


@pytest.mark.parametrize(
    ("network", "standardize", "precision"),
    [(Words, True, 32), (Words, False, 32), (CastingWords, True, 32), (CastingWords, False, "bf16-true")],
)
def test_token_ids_as_one_tensor_get_a_message_that_shows_the_dict_form(network, standardize, precision):
    data = DatasetModule(train=TensorDataset(IDS, torch.tensor(Y)), standardize=standardize)
    with pytest.raises(UserError, match=r"\{'ids': ids\}"):
        trainer(max_epochs=1, precision=precision).fit(Classifier(network=network), data)


def test_integers_that_no_cast_changes_still_train_and_others_are_refused():
    for network, standardize in ((None, True), (CastingWords, False)):
        data = DatasetModule(train=TensorDataset(IDS, torch.tensor(Y)), standardize=standardize)
        (run := trainer(max_epochs=1)).fit(Classifier(network=network), data)
        assert run.global_step == 2
    with pytest.raises(UserError, match="float32 would change"):
        DatasetModule(train=TensorDataset(IDS + 2**24, torch.tensor(Y)), standardize=False).setup("fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"train": ITEMS, "collate_fn": lambda items: padded(sorted(items, key=lambda item: len(item["text"])))},
            "sort",
        ),
        ({"train": ITEMS, "collate_fn": lambda items: padded(items)[0]}, r"must return \(x, y\)"),
        ({"train": ITEMS, "collate_fn": lambda items: (padded(items)[0]["ids"], padded(items)[1])}, "in a dict"),
        ({"train": ITEMS}, "collate_fn"),
        ({"train": [("a text", label) for label in Y]}, "collate_fn"),
        ({"train": [({"ids": text}, label) for text, label in zip(TEXTS, Y, strict=True)]}, "collate_fn that pads"),
        ({"train": TensorDataset(IDS, torch.tensor(Y)), "groups": [1, 2]}, "200 rows but 2 groups"),
        ({"train": TensorDataset(IDS, (IDS > 5).float())}, "MultiLabelClassifier"),
        ({"train": TensorDataset(IDS, torch.ones(200, 4, 4).long())}, "Segmenter"),
        ({"train": TensorDataset(IDS, torch.eye(2)[Y])}, "argmax"),
    ],
)
def test_what_would_be_misread_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        trainer(max_epochs=1).fit(Classifier(network=Words), DatasetModule(**options))


def test_a_regressor_says_when_its_targets_look_like_labels():
    with pytest.warns(DataWarning, match="MultiLabelClassifier"):
        trainer(max_steps=1).fit(Regressor(), DatasetModule(train=TensorDataset(IDS.float(), (IDS[:, :2] > 5).float())))


def test_groups_stay_in_one_split_and_one_fold():
    patients, rows = np.array([f"p{row // 4}" for row in range(200)]), TensorDataset(IDS.float(), torch.tensor(Y))
    splits = DatasetModule(train=rows, groups=patients, val_fraction=0.3).splits
    train, val = (set(patients[part.keys["row"]]) for part in (splits.train, splits.val))
    assert len(val) == 15 and not train & val
    assert (DatasetModule(train=rows, groups=patients, folds=5).cross_fit.fold.view(50, 4).diff() == 0).all()
    with pytest.raises(UserError, match="in both train and test"):
        DatasetModule(train=rows, test=rows, groups={"train": patients, "test": patients}).setup("fit")


@pytest.mark.parametrize("lazy", [False, True])
def test_the_channel_axis_can_be_named(lazy):
    x, y = torch.randn(200, 7, 3) * torch.tensor([1, 10, 100]) + 5, torch.arange(200) % 2
    data = DatasetModule(train=TensorDataset(x, y), channel_axis=-1) if lazy else Given(x, y, channel_axis=-1)
    assert_close(data.description.standardizer, {"mean": x.mean((0, 1))[None], "scale": x.std((0, 1))[None]})

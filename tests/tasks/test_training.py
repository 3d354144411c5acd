"""The network tasks, from Python with a stock Trainer."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import Given, trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn
from torch.testing import assert_close

import lit_cs
from lit_cs import UserError
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import InverseKDE, Uniform

LINEAR = {
    "network": partial(MLP, hidden_sizes=[]),
    "optimizer": partial(torch.optim.LBFGS, line_search_fn="strong_wolfe"),
}
SMALL = partial(MLP, hidden_sizes=[8])


def rare_class(rows=200):
    y = (torch.arange(rows) % 10 == 0).long()
    return torch.randn(rows, 3) + y[:, None], y


def fitted(task, data, epochs=1, **options):
    trainer(max_epochs=epochs, **options).fit(task, data)
    return task.eval()


def test_a_linear_classifier_is_scikit_learn_s_balanced_logistic_regression():
    (x, y), column = rare_class(), torch.rand(200) + 0.5
    task = fitted(Classifier(**LINEAR), Given(x, y, column, batch_size=200), epochs=3)
    mass = y.bincount(column)
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(x, y, sample_weight=column / mass[y] * 100)
    logits = task(x).detach()
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], peer.decision_function(x), atol=0.01)
    # Probabilities undo the class weights, and not the weight column.
    probabilities = task.model.predictions(logits)["probabilities"]
    np.testing.assert_allclose(
        probabilities[:, 1].logit(), peer.decision_function(x) - np.log(float(mass[0] / mass[1])), atol=0.01
    )


def test_the_loss_divides_by_the_number_of_rows_not_by_the_batch_s_weight():
    task, data = Classifier(network=LINEAR["network"]), Given(*rare_class(), batch_size=4)
    task.build(data.description)
    batch = next(batch for batch in data.train_dataloader() if not batch.y.any())
    assert_close(task.training_step(batch, 0), nn.functional.cross_entropy(task(batch.x), batch.y) * 200 / 360)


def test_a_linear_regressor_is_weighted_least_squares_in_the_target_s_units():
    x = torch.randn(300, 2)
    data = Given(x, 1000 + 50 * x[:, :1].exp(), weighting=InverseKDE(), batch_size=300)
    task = fitted(Regressor(**LINEAR), data, epochs=3)
    peer = LinearRegression().fit(x, data.rows.y, sample_weight=data.train_weight)
    np.testing.assert_allclose(task.model.predictions(task(x))["prediction"].detach(), peer.predict(x), rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "low", "high"), [("squared", 9.9, 10.1), ("huber", 3.2, 3.5), ("absolute", -0.5, 0.5)]
)
def test_each_loss_finds_its_own_centre(loss, low, high):
    y = 100.0 * (torch.arange(100) < 10)[:, None]
    options = {
        "optimizer": partial(torch.optim.SGD, lr=0.5),
        "scheduler": partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.93),
    }
    task = fitted(
        Regressor(loss=loss, network=LINEAR["network"], **options),
        Given(torch.zeros(100, 1), y, weighting=Uniform()),
        80,
    )
    assert low < task.model.predictions(task(torch.zeros(1, 1)))["prediction"].item() < high


def test_inference_uses_the_whole_training_set_s_weighted_statistics():
    data = Given(*rare_class(), batch_size=16)
    task = fitted(Classifier(network=SMALL), data, epochs=2)
    hidden = task.model.network[1](task.model.standardizer(data.rows.x)).detach()
    layer = task.model.network[2]
    np.testing.assert_allclose(layer.running_mean, np.average(hidden, 0, data.train_weight), atol=1e-6)
    np.testing.assert_allclose(layer.running_var, np.cov(hidden.T, aweights=data.train_weight).diagonal(), rtol=1e-5)


@pytest.mark.parametrize("weighted_batch_norm", [True, False])
def test_17_rows_at_batch_size_16_train(weighted_batch_norm):
    x, y = rare_class(17)
    assert fitted(Classifier(weighted_batch_norm=weighted_batch_norm), Given(x, y, batch_size=16))(x).isfinite().all()


def test_batches_whose_weights_are_all_zero_add_nothing():
    (x, y), column = rare_class(), (torch.arange(200) < 12).float()
    outputs = []
    for noise in (0, 5):
        torch.manual_seed(0)
        data = Given(x + noise * (1 - column[:, None]), y, column, batch_size=4)
        outputs.append(fitted(Classifier(network=SMALL), data)(x))
    assert outputs[0].isfinite().all()
    assert_close(*outputs)


def test_gradient_accumulation_equals_a_larger_batch_without_batch_norm():
    (x, y), outputs = rare_class(), []
    for size, accumulate in ((50, 1), (25, 2)):
        torch.manual_seed(0)
        task = Classifier(network=LINEAR["network"], optimizer=partial(torch.optim.SGD, lr=0.1))
        outputs.append(fitted(task, Given(x, y, batch_size=size), 2, accumulate_grad_batches=accumulate)(x))
    assert_close(*outputs)


@pytest.mark.parametrize("options", [{"precision": "bf16-mixed"}, {"accumulate_grad_batches": 2}], ids=str)
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_mixed_precision_and_accumulation_learn(kind, options):
    x, y = rare_class(400)
    data = Given(x + 2 * y[:, None], y if kind is Classifier else x[:, :1] + 2 * y[:, None], batch_size=32)
    task = fitted(kind(network=SMALL, optimizer=partial(torch.optim.Adam, lr=0.03)), data, 8, **options)
    (scores,) = trainer(**options).test(task, data, verbose=False)
    assert scores["test/balanced_accuracy"] > 0.95 if kind is Classifier else scores["test/mae"] < 0.4


def test_compiled_training_equals_eager_and_never_recompiles(monkeypatch):
    graphs, (x, y), outputs = [], rare_class(), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    for compiled in (False, True):
        torch.manual_seed(0)
        task = fitted(Classifier(network=SMALL, compile=compiled), Given(x, y, torch.rand(200), batch_size=50), 2)
        outputs.append(task.state_dict())
    assert len(graphs) == 1
    assert_close(*outputs, atol=1e-4, rtol=1e-4)


def test_weight_averaging_is_refused():
    with pytest.raises(UserError, match="weight averaging"):
        fitted(Classifier(), Given(*rare_class()), 4, callbacks=[StochasticWeightAveraging(0.01)])


def test_an_untrained_model_is_not_scored():
    with pytest.raises(UserError, match="not trained"):
        trainer().test(Classifier(), Given(*rare_class()))


@pytest.mark.filterwarnings("ignore:Attribute .network. removed")
def test_a_network_that_no_config_can_name_is_asked_for_on_loading():
    def network(shape, outputs):
        return nn.Linear(shape[0], outputs)

    (x, y), run = rare_class(), trainer(max_epochs=1)
    run.fit(task := Classifier(network=network), Given(x, y))
    run.save_checkpoint("own.ckpt")
    with pytest.raises(UserError, match="network="):
        lit_cs.load("own.ckpt")
    assert_close(Classifier.load_from_checkpoint("own.ckpt", network=network)(x), task(x))

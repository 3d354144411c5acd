"""A saved model needs none of what only training needs."""

import pickle
import pickletools

from inference.test_loading import X, Y

from lit_cs.estimators import NetClassifier


def test_a_pickled_estimator_names_no_class_of_ours_but_its_own():
    model = NetClassifier(costs={1: {0: 9}}, options={"trainer.max_epochs": 1}).fit(X.numpy(), Y.numpy())
    content = pickle.dumps(model, protocol=2)
    classes = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL" and "lit_cs" in name}
    assert classes == {"lit_cs.estimators.sklearn_api NetClassifier"}
    assert (pickle.loads(content).predict(X.numpy()) == model.predict(X.numpy())).all()

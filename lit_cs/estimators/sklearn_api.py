"""scikit-learn's conventions, around the table recipes."""

from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lit_cs._util.imports import modules_named_in
from lit_cs.errors import listed, require
from lit_cs.estimators.saving import save_checkpoint
from lit_cs.estimators.training import config_of, own_torch_state, trained
from lit_cs.inference.predictor import Predictor
from lit_cs.model.blueprint import load_model
from lit_cs.model.checkpoints import KEY


class _FromRecipe(BaseEstimator):
    recipe: str
    costs: dict[Any, Any] | None = None
    options: dict[str, Any] | None
    random_state: Any
    _target_names: list[str] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model as a checkpoint's plain data, so that the pickle names no class that a later release may move."""
        state = dict(super().__getstate__())
        if "_entry" in state:  # a pickle holds no digests of the training rows
            state["_entry"] = state["_entry"] | {"seen": None}
        blueprint = state.get("_entry", {}).get("blueprint")
        if blueprint and blueprint["made_by"] == "blueprint" and not blueprint["unsaved"]:
            state["model_"] = {f"model.{key}": value for key, value in self.model_.state_dict().items()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state.get("model_"), dict):
            checkpoint = {"state_dict": state["model_"], KEY: state["_entry"]}
            allowed = modules_named_in(state["_entry"]["blueprint"])  # a pickle can import anything as it is
            with own_torch_state():
                state = state | {"model_": load_model(checkpoint, {}, allowed)}
        elif "model_" in state:
            from lit_cs.migrations.pickles import bring_up_to_date

            bring_up_to_date(state["model_"])
        super().__setstate__(state)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a checkpoint, which `lit_cs.load`, `test`, `predict` and `export` take."""
        check_is_fitted(self, "model_")
        require(hasattr(self, "_entry"), "this estimator's pickle is too old to become a checkpoint: fit it again")
        count = 1 if self.model_.description.class_names else len(self.model_.names)
        unnamed = ["target"] if count == 1 else [f"target_{number}" for number in range(1, count + 1)]
        targets = self._target_names or unnamed
        config = config_of(self.recipe, self.options or {}, self.model_.target.decisions.costs, targets)
        save_checkpoint(self.model_, self._entry, config, Path(path).expanduser())

    def _note_names(self, y: Any) -> None:
        names = list(getattr(y, "columns", [getattr(y, "name", None)]))
        self._target_names = (
            names if all(name and isinstance(name, str) for name in names) and len(set(names)) == len(names) else None
        )

    def _frame(self, x: Any, *, reset: bool) -> pd.DataFrame:
        if hasattr(x, "to_pandas"):  # polars or Arrow, whose dates an array would turn into numbers
            x = x.to_pandas()
        if isinstance(x, pd.DataFrame):
            x = x if reset else self._with_withheld_columns(x)
            validate_data(self, x, reset=reset, skip_check_array=True)
        else:
            if isinstance(x, list | tuple):  # beside text, NumPy would make text of every cell
                x = np.array(x, dtype=object)
            x = validate_data(self, x, reset=reset, dtype=None, ensure_all_finite="allow-nan")
            x = pd.DataFrame(x).infer_objects()
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        return x.set_axis(names, axis=1).reset_index(drop=True)

    def _with_withheld_columns(self, x: pd.DataFrame) -> pd.DataFrame:
        """New rows need neither the columns that are known later nor the policy's."""
        about = self.model_.description
        features = [column["name"] for column in (about.encoding or {})["columns"]]
        withheld = {*about.known_later, about.policy_column} - {*features, *self.model_.target.costs.columns}
        names = list(getattr(self, "feature_names_in_", ()))
        absent = [name for name in names if name not in x]
        return x.reindex(columns=names) if absent and set(absent) <= withheld else x

    def _fit(
        self, x: pd.DataFrame, y: np.ndarray, weight: Any, groups: Any, class_names: list[str], costs: Any = None
    ) -> None:
        check_consistent_length(x, y, weight, groups)
        require(len(x) > 1, f"{type(self).__name__} cannot learn from {len(x)} sample")
        columns = y.reshape(len(y), -1).T
        names = self._target_names
        if class_names or not names or set(names) & set(x):
            names = [f"(target {number})" for number in range(1, len(columns) + 1)]
        added = dict(zip(names, columns, strict=True))
        table: dict[str, Any] = {"target": list(added)}
        if weight is not None:
            added["(sample_weight)"] = weight = check_array(weight, ensure_2d=False, input_name="sample_weight")
            require(
                weight.ndim == 1 and weight.any(), "sample_weight needs one number for each row, not all of them zero"
            )
            table["weight_column"] = "(sample_weight)"
        if groups is not None:
            added["(groups)"] = numbers = pd.factorize(column_or_1d(np.asarray(groups, dtype=object)))[0]
            require((numbers >= 0).all(), f"groups[{numbers.argmin()}] is empty, and every row needs a group")
            table["group_column"] = "(groups)"
        state = self.random_state
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        table["path"] = x.assign(**added)
        self.model_, self._entry = trained(self.recipe, self.options or {}, costs, table, class_names, seed)

    def _predictions(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        return Predictor(self.model_).predict(self._frame(x, reset=False), id_column=None)


class NetClassifier(ClassifierMixin, _FromRecipe):
    """`configs/table.yaml`. X is an array or a pandas, polars or Arrow table, and may hold text, dates and empty cells.

    `predict` balances the classes, or with costs takes the least expected cost. So it is not the likeliest class of
    `predict_proba`, whose probabilities are for the real class frequencies.

    Args:
        costs: By true label and then predicted label, or one of `options={"model.actions": [...]}`: a number, or a
            formula of X's columns. Gaps need `model.other_costs`, unless one plain number prices one of two classes.
        options: Other flags of `fit`, such as `{"model.optimizer.lr": 0.01}`.
        random_state: Draws the folds and the start.
    """

    recipe = "table"

    def __init__(
        self,
        *,
        costs: dict[Any, dict[Any, float | str]] | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.costs = costs
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same value in `groups`, such as one patient's, stay in one fold."""
        x = self._frame(X, reset=True)
        require(y is not None, f"{type(self).__name__} requires y to be passed, but the target y is None")
        self._note_names(y)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        require(len(self.classes_) > 1, f"y needs two classes or more, and has 1 class: {listed(self.classes_)}")
        names = {label: str(label) for label in self.classes_.tolist()}
        costs = {
            names.get(true, str(true)): {names.get(answer, str(answer)): cost for answer, cost in row.items()}
            for true, row in (self.costs or {}).items()
        }
        self._fit(x, numbers, sample_weight, groups, list(names.values()), costs)
        return self

    def predict(self, X: Any) -> np.ndarray:
        answers = self._predictions(X)["prediction"]
        if self.model_.target.decisions.actions:
            return answers.to_numpy(object)
        return self.classes_[pd.Index(self.model_.names).get_indexer(answers)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        check_is_fitted(self, "model_")
        require(not self.model_.target.decisions.actions, "actions have no accuracy: give a scoring of your own")
        return super().score(X, y, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictions(X).iloc[:, 1:].to_numpy(copy=True)


class MBBClassifier(NetClassifier):
    """`configs/table_mbb.yaml`: prototypes, with `NetClassifier`'s arguments and kind of decision."""

    recipe = "table_mbb"


class NetRegressor(RegressorMixin, _FromRecipe):
    """`configs/table_regression.yaml`, for one or several targets. Rare target values count more than common ones.

    Args:
        costs: What a unit too little and too much costs, such as `{"under": 4, "over": 1}`. `predict` is then the
            cheapest value, and rare values count as others do.
        options: Other flags of `fit`, such as `{"data.weighting.power": 0.5}`.
        random_state: Draws the folds and the start.
    """

    recipe = "table_regression"

    def __init__(
        self, *, costs: dict[Any, Any] | None = None, options: dict[str, Any] | None = None, random_state: Any = 0
    ) -> None:
        self.costs = costs
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same value in `groups`, such as one patient's, stay in one fold."""
        x = self._frame(X, reset=True)
        require(y is not None, f"{type(self).__name__} requires y to be passed, but the target y is None")
        self._note_names(y)
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        self._target_shape = y.shape[1:]
        self._fit(x, y, sample_weight, groups, [], self.costs)
        return self

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._predictions(X).iloc[:, : len(self.model_.names)]
        return predicted.to_numpy(copy=True).reshape(-1, *self._target_shape)

    def predict_table(self, X: Any) -> pd.DataFrame:
        """`prediction` and `mean`; with `options={"model.coverage": 0.8}`, `lower` and `upper` too."""
        return self._predictions(X)


class NetTotalsRegressor(NetRegressor):
    """`configs/table_totals.yaml`: the mean of a target of 0 or more, so that the predictions add up to its total."""

    recipe = "table_totals"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

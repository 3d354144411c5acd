"""Starting a Weights & Biases run, and what it gets beyond the logged metrics."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import pandas as pd
from pytorch_lightning import Callback
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from lit_cs.batch import Scored
from lit_cs.errors import warn
from lit_cs.model import TrainedModel
from lit_cs.parts import for_kind, tool
from lit_cs.running.findings import Findings
from lit_cs.running.loggers import errors_as_warnings
from lit_cs.targets import Classes, Evaluation, Target

_DATA_FOLDER = "WANDB_DATA_DIR"
_MOST_CELLS = 2000


Panels = dict[str, Callable[[], Any]]
"""By name, what makes each of W&B's tables and plots."""


def _panels_of_classes(model: TrainedModel, test: Evaluation | None) -> Panels:
    import wandb

    data = model.description
    classes = [list(row) for row in zip(data.class_names, data.class_counts, data.class_weights, strict=True)]
    panels: Panels = {"data/classes": partial(wandb.Table, ["class", "training rows", "weight"], data=classes)}
    return panels | ({"test/confusion_matrix": partial(_confusion_matrix, model, test.rows)} if test else {})


def _confusion_matrix(model: TrainedModel, rows: Scored) -> Any:
    """wandb's own takes no weights, and lists every pair of classes, which with many is more than a table holds."""
    import wandb

    pairs = {"true": rows.y, "answer": cast(Classes, model.target).answers(rows), "weight": rows.weight}
    sums = pd.DataFrame(pairs).groupby(["true", "answer"])["weight"].sum()
    largest = sums[sums > 0].nlargest(_MOST_CELLS)
    cells = [[model.names[true], model.names[answer], weight] for (true, answer), weight in largest.items()]
    names: list[Any] = ["Actual", "Predicted", "nPredictions"]
    table = wandb.Table(names, data=cells)
    return wandb.plot_table("wandb/confusion_matrix/v1", table, dict(zip(names, names, strict=True)), {"title": "Test"})


class WandbTracking(Callback):
    """Logs the whole config, and keeps the run's id in checkpoints so that a resumed run goes on in it.

    Unless it `uploads_rows`, W&B gets no single row, and not the terminal's output, whose messages quote cells.
    """

    def __init__(self, logger: WandbLogger, *, uploads_rows: bool) -> None:
        self.logger = logger
        self.uploads_rows = uploads_rows
        self.run_id: str | None = None
        self._usual_data_folder = os.environ.get(_DATA_FOLDER)

    @classmethod
    def saved_run_id(cls, checkpoint: dict[str, Any]) -> str | None:
        return checkpoint.get("callbacks", {}).get(cls.__qualname__, {}).get("run_id")

    def state_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id}

    def start(self, folder: Path, config: dict[str, Any]) -> None:
        """Start the run online if it can be, else offline, and else not at all."""
        # Tables wait in the data folder until they are uploaded. By default that is in the home folder.
        os.environ[_DATA_FOLDER] = str(folder.absolute() / "wandb")
        with errors_as_warnings():
            run = self._online_or_offline()
            self.run_id = run.id
            run.config.update(config, allow_val_change=True)
        if self.logger._experiment is None:  # Lightning would try again, and raise
            self.logger._experiment = DummyLogger().experiment  # type: ignore[assignment]

    def _online_or_offline(self) -> Any:
        import wandb

        mode = self.logger._wandb_init.get("mode") or wandb.setup().settings.mode
        if self.logger._offline or mode in ("offline", "dryrun"):
            return self._started("offline")
        if mode == "disabled":
            return self._started(mode)
        try:
            if wandb.login(prompt=False, verify=True):  # it gives up after 10 seconds, and starting a run after 90
                return self._started(mode)
            warn("no W&B login was found, so this run is offline. Later: `wandb login`, then `wandb sync RUN/wandb`")
        except wandb.Error as error:
            warn(f"W&B did not start online, so this run is offline. Later: `wandb sync RUN/wandb`. It said: {error}")
        return self._started("offline")

    def _started(self, mode: str) -> Any:
        options = self.logger._wandb_init
        options["mode"] = mode
        if not self.uploads_rows:
            options["settings"] = {"console": "off"} | dict(options.get("settings") or {})
        return self.logger.experiment

    @rank_zero_only
    @errors_as_warnings()
    def log_outcome(self, findings: Findings, results: dict[str, float]) -> None:

        if self.run_id is None:
            return
        run = self.logger.experiment
        evaluations = findings.task.evaluations
        too_many = {
            f"{split}/{name}" for split, one in evaluations.items() for name in one.details.keys() - one.figures
        }
        if "val" in evaluations:  # logged once, so that a sweep follows the epoch that was kept
            with errors_as_warnings():
                run.log({f"best/{name}": value for name, value in evaluations["val"].figures.items()})
        run.summary.update({name: value for name, value in results.items() if name not in too_many})
        model = findings.task.model
        panels: Panels = {}
        if of_kind := for_kind(type(model.target), "tracker", {Classes: _panels_of_classes, Target: None}):
            panels |= of_kind(model, evaluations.get("test"))
        if of_analysis := tool("tracker panels"):
            panels |= of_analysis(findings, with_rows=self.uploads_rows)
        for name, make in panels.items():
            with errors_as_warnings():  # each stands alone
                run.log({name: make()})

    @rank_zero_only
    @errors_as_warnings()
    def log_checkpoint(self, path: Path, *, is_final: bool) -> None:
        """As the logger's `log_model` says: true is for the final best.ckpt, and all for each new one too."""
        wanted = self.logger._log_model
        if self.run_id and path.exists() and (wanted == "all" or (wanted and is_final)):
            name = self.logger._checkpoint_name or f"model-{self.run_id}"
            self.logger.experiment.log_artifact(str(path), name=name, type="model", aliases=["best"])

    @rank_zero_only
    def finish(self, *, succeeded: bool) -> None:
        import wandb

        with errors_as_warnings():
            wandb.finish(exit_code=int(not succeeded))
        os.environ.pop(_DATA_FOLDER, None)
        if self._usual_data_folder:
            os.environ[_DATA_FOLDER] = self._usual_data_folder

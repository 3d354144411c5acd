"""From the two scores of a total to its mean."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lit_cs._util.per_device import PerDevice
from lit_cs._util.stats import effective_sample_size
from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import LEAST_SLOPE, Calibrator
from lit_cs.description import DataDescription
from lit_cs.tables.totals.loss import LARGEST_LOG, frequency_and_severity_losses


class TotalsCalibrator(Calibrator):
    """A line for each score, and then the factor under which the held-out rows' total is the real one."""

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        log_odds = data.summary["log_odds"]
        self._usual = PerDevice(torch.tensor([*log_odds, *[0.0] * len(log_odds)], dtype=torch.float64))
        self._mean_size = PerDevice(torch.tensor(data.summary["mean_size"], dtype=torch.float64))

    def centred(self, scores: Tensor) -> Tensor:
        """The log-odds of a value above 0, and the log of its size over the mean size. A score of 0 is the usual."""
        return scores + self._usual.on(scores.device).to(scores.dtype)

    def relative(self, y: Tensor) -> Tensor:
        return y / self._mean_size.on(y.device).to(y.dtype)

    def lined(self, scores: Tensor) -> Tensor:
        if not self.learned:
            return scores
        return scores * scores.new_tensor(self.learned["slope"]) + scores.new_tensor(self.learned["shift"])

    def fit(self, rows: Scored) -> None:
        from scipy.optimize import minimize  # here, since predicting needs no SciPy

        outputs = rows.scores.shape[1]
        with torch.inference_mode(False), torch.enable_grad():
            scores = rows.scores.clone()
            y = self.relative(rows.y.double().clone())
            weight = rows.weight * effective_sample_size(rows.weight) / rows.weight.sum()

            def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
                change = torch.tensor(values, requires_grad=True)
                slope, shift = change.view(2, -1)
                losses = frequency_and_severity_losses(self.centred(scores * (1 + slope) + shift), y)
                loss = losses.sum(1) @ weight + change.square().sum() / 2
                return loss.item(), torch.autograd.grad(loss, change)[0].numpy()

            bounds = [(LEAST_SLOPE - 1, None)] * outputs + [(None, None)] * outputs
            found = minimize(objective, np.zeros(2 * outputs), jac=True, method="L-BFGS-B", bounds=bounds)
        slope, shift = found.x.reshape(2, -1)
        self.learned = {"slope": (1 + slope).tolist(), "shift": shift.tolist()}
        real = rows.weight @ rows.y.double()
        self.learned["scale"] = (real / (rows.weight @ self(rows.scores))).where(real > 0, 1.0).tolist()

    def allow_for_averaging(self, by_fold: Tensor, rows: Scored) -> None:
        if not self.learned:
            return
        of_members = sum(rows.weight @ self(scores) for scores in by_fold.unbind(1)) / by_fold.shape[1]
        factor = of_members / (rows.weight @ self(by_fold.mean(1)))
        self._raise_by(torch.cat([torch.zeros_like(factor), factor.log()]), "shift", self.learned["slope"])

    def log_odds_and_log_size(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        log_odds, log_size = self.centred(self.lined(scores)).chunk(2, 1)
        return log_odds, log_size.clamp(max=LARGEST_LOG)

    def __call__(self, scores: Tensor) -> Tensor:
        log_odds, log_size = self.log_odds_and_log_size(scores)
        mean = (logsigmoid(log_odds) + log_size).exp()
        return (
            mean * scores.new_tensor(self.data.summary["mean_size"]) * scores.new_tensor(self.learned.get("scale", 1.0))
        )

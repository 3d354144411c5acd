"""The thresholds that give the best Dice score."""

import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.decisions.rules import DecisionRule
from lit_cs.decisions.threshold import log_odds


class BestDice(DecisionRule):
    """Each class but the commonest is answered from its own threshold on. Of several, the one furthest past it is."""

    def fit(self, log_probabilities: Tensor, rows: Scored) -> None:
        thresholds = [0.0] * len(self.data.class_names)
        for number in range(len(thresholds)):
            hits = rows.weight * (rows.y == number)
            if number == self.data.commonest_class or not hits.any():
                continue
            negated, place = (-log_odds(log_probabilities, number)).unique(return_inverse=True)
            dice = place.bincount(hits).cumsum(0) / (place.bincount(rows.weight).cumsum(0) + hits.sum())
            best = int(dice.argmax())
            # Halfway to the next lower score, so that rounding cannot move a pixel across it.
            thresholds[number] = -float(negated[best : best + 2].mean())
        self.learned = {"thresholds": thresholds}

    def __call__(self, log_probabilities: Tensor, expected_costs: Tensor) -> Tensor:
        if not self.learned:
            return log_probabilities.argmax(1)
        leads = [
            torch.zeros_like(log_probabilities[:, 0])
            if number == self.data.commonest_class
            else log_odds(log_probabilities, number) - threshold
            for number, threshold in enumerate(self.learned["thresholds"])
        ]
        return torch.stack(leads, 1).argmax(1)

    def describe(self) -> str:
        if not self.learned:
            return "Each pixel gets its likeliest class."
        probabilities = torch.tensor(self.learned["thresholds"]).sigmoid().tolist()
        parts = [
            f"{name!r} from a probability of {probabilities[number]:.3g}"
            for number, name in enumerate(self.data.class_names)
            if number != self.data.commonest_class
        ]
        return f"A pixel is {', '.join(parts)}, which gave the best Dice score on the validation images."

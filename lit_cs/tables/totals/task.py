"""The mean of a target that is 0 or more."""

from lit_cs.tables.totals.target import Totals
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.numbers import NumberTask


class TotalsRegressor(NumberTask, NetworkTask):
    """Predicts the mean of claims, sales or spending, so that the predictions add up to the total.

    Its network gives two scores for each target: first all the log-odds of a value above 0, then all the log sizes.
    """

    target_kind = Totals

"""A table's columns of totals."""

import numpy as np

from lit_cs.tables.targets import NumberColumns
from lit_cs.tables.text.subtask import TextSubtask


class TotalsColumns(NumberColumns):
    def text_subtasks(self, y: np.ndarray, weight: np.ndarray, names: list[str]) -> list[TextSubtask]:
        """For each target, whether it is above 0, and then the log of its size where it is."""
        subtasks = []
        for name, values in zip(names, y.astype(float).T, strict=True):
            occurs = np.where(values > 0, 1, 0)
            subtasks.append(TextSubtask([f"{name} above 0"], occurs, weight, 2))
            subtasks.append(TextSubtask([name], np.log(np.where(occurs, values, 1)), np.where(occurs, weight, 0)))
        return subtasks

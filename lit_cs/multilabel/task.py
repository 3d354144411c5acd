"""Several labels for each row."""

from lit_cs.multilabel.target import Labels
from lit_cs.tasks.classes import ClassTask
from lit_cs.tasks.network import NetworkTask


class MultiLabelClassifier(ClassTask, NetworkTask):
    """Predicts several labels for each row, from one logit for each, under binary cross-entropy.

    The options for decisions go by label: `costs` as in `{fire: {miss: 20, false_alarm: 1}}`, and `required_recall`,
    `required_precision` and `class_priors` as in `{flood: 0.9, theft: 0.8}`.
    """

    target_kind = Labels

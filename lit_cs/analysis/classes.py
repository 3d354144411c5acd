"""For the tools that are about classes."""

from lit_cs.model import TrainedModel
from lit_cs.targets import Classes


def classes_of(model: TrainedModel) -> Classes:
    assert isinstance(model.target, Classes)
    return model.target

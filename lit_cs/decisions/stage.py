"""What calibrators and decision rules share."""

from typing import Any

from lit_cs._util.nested import plain
from lit_cs.description import DataDescription


class Stage:
    """A step after the network, which may learn from held-out rows."""

    data: DataDescription
    learned: dict[str, Any]
    """What `fit` found, as plain values or tensors. Checkpoints keep it."""

    def setup(self, data: DataDescription) -> None:
        """Meet the description of the training rows."""
        self.data = data
        self.learned = {}

    def state(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "learned": plain(self.learned)}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave, unless options have since put another kind in its place."""
        self.learned = state["learned"] if state.get("kind") == type(self).__name__ else {}

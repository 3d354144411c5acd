"""Ways to make a balanced data set imbalanced."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from lit_cs._util.class_names import by_class_number
from lit_cs.errors import require


class Imbalance(ABC):
    """Chooses the classes to keep, and how many training rows each gets."""

    @abstractmethod
    def counts_for(self, class_names: Sequence[str], available: Sequence[int]) -> dict[int, int]:
        """Training rows by class number."""


class ClassCounts(Imbalance):
    """The listed classes alone, with these numbers of training rows.

    Args:
        counts: By class name, such as `{3: 5, 9: 5000}`.
    """

    def __init__(self, *, counts: dict[Any, int]) -> None:
        require(len(counts) >= 2, f"imbalance.counts needs at least two classes, got {counts}")
        require(min(counts.values()) >= 0, f"imbalance.counts must not be negative, got {counts}")
        self.counts = counts

    def counts_for(self, class_names: Sequence[str], available: Sequence[int]) -> dict[int, int]:
        return by_class_number(self.counts, class_names, "imbalance.counts")


class _Shrinking(Imbalance):
    def __init__(self, *, ratio: float = 100.0, largest: int | None = None) -> None:
        """
        Args:
            ratio: The largest class's size over the smallest's.
            largest: The largest class's size. By default, the most that every class can supply.
        """
        require(ratio >= 1, f"imbalance.ratio must be at least 1, got {ratio}")
        require(largest is None or largest > 0, f"imbalance.largest must be positive, got {largest}")
        self.ratio = ratio
        self.largest = largest

    @abstractmethod
    def _exponent(self, number: int, num_classes: int) -> float: ...

    def _whole(self, count: float) -> int:
        return round(count)

    def counts_for(self, class_names: Sequence[str], available: Sequence[int]) -> dict[int, int]:
        largest = self.largest or min(available)
        size = len(class_names)
        require(
            largest >= self.ratio,
            f"imbalance.ratio {self.ratio:g} leaves the smallest class under one row; use {largest} or less",
        )
        return {number: self._whole(largest / self.ratio ** self._exponent(number, size)) for number in range(size)}


class LongTail(_Shrinking):
    """All classes, shrinking geometrically from the first to the last."""

    def _exponent(self, number: int, num_classes: int) -> float:
        return number / (num_classes - 1)

    def _whole(self, count: float) -> int:
        """Down, as in the literature, whose CIFAR-100 at 100:1 has 10,847 images."""
        return int(count + 1e-9)


class Step(_Shrinking):
    """All classes: the first ones large, and the last ones rare.

    Args:
        rare_fraction: The share of the classes that are rare.
    """

    def __init__(self, *, rare_fraction: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(0 < rare_fraction < 1, f"imbalance.rare_fraction must be between 0 and 1, got {rare_fraction}")
        self.rare_fraction = rare_fraction

    def _exponent(self, number: int, num_classes: int) -> float:
        return float(number >= max(1, num_classes - max(1, round(self.rare_fraction * num_classes))))

"""What the analysis of a run does differently for each kind of target.

A kind that has no `View` of its own gets its nearest base's. It names one in `extensions`, under "analysis".
"""

from lit_cs.analysis.views.base import View
from lit_cs.analysis.views.classes import ClassesView
from lit_cs.analysis.views.numbers import NumbersView
from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Numbers, Target

_STOCK: dict[type, type[View]] = {Classes: ClassesView, Numbers: NumbersView, Target: View}


def view_of(target: Target) -> View:
    return for_kind(type(target), "analysis", _STOCK).of(target)

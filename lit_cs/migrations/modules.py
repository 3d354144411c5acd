"""Modules that have moved, under the names by which stored pickles and configs know them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "lit_cs.model.trained": "lit_cs.migrations.pickles",
    **{f"lit_cs.model.{name}": f"lit_cs.decisions.{name}" for name in ("calibrators", "costs", "rules", "threshold")},
    "lit_cs.model.blend": "lit_cs.tables.blend.model",
    "lit_cs.learners.text": "lit_cs.tables.blend.text",
    "lit_cs.nn.table_ensemble": "lit_cs.tables.ensemble",
    "lit_cs.nn.table_net": "lit_cs.tables.table_net",
    "lit_cs.targets.totals": "lit_cs.tables.totals.target",
    "lit_cs.decisions.totals": "lit_cs.tables.totals.calibrator",
}


class _Moved(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        moved = import_module(_MOVED[module.__name__])
        vars(module).update({name: value for name, value in vars(moved).items() if not name.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Moved())

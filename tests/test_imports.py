"""import-linter holds the order of the packages. Within one, modules must not import in a circle either."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_types_included():
    graph = grimp.build_graph("lit_cs", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules

"""import-linter holds the layers apart. This holds for every module, inside a folder too."""

import graphlib

import grimp


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under `TYPE_CHECKING` count."""
    graph = grimp.build_graph("turnlog", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["turnlog"] = set()  # the package's public names, which it loads only when asked
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a `CycleError` names the circle
    assert order.index("turnlog.model.records") < order.index("turnlog.storage.contract")

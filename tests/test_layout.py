"""The source tree: no circle of imports, and no compiled code that outlives its source."""

import graphlib
import pkgutil
import re
import runpy
import shutil
import sys
from pathlib import Path

import grimp
from support import ROOT, run


def test_no_module_imports_itself_by_way_of_others_even_inside_a_function():
    graph = grimp.build_graph("epg", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises at a circle
    assert order.index("epg.core.seeds") < order.index("epg.api")


def test_whatever_the_source_finds_by_name_exists():
    source = "".join(file.read_text() for file in (ROOT / "epg").rglob("*.py"))
    names = re.findall(r'"(epg\.[\w.]+:\w+)"', source)
    assert len(names) > 10
    assert all(callable(pkgutil.resolve_name(name)) for name in names)


def test_a_change_to_a_file_in_any_folder_changes_the_caches_key():
    shutil.copytree(ROOT / "epg", "epg", ignore=shutil.ignore_patterns("__pycache__"))
    digest = runpy.run_path(str(Path("epg/jit/cache.py").absolute()))["source_digest"]
    digests = [digest()]
    for file in (files := list(Path("epg").rglob("__init__.py"))):
        file.write_text(file.read_text() + "\n")
        digests.append(digest())
    assert len(set(digests)) == 1 + len(files) > 30


def test_compiled_code_follows_a_change_to_another_file_that_it_reads():
    shutil.copytree(ROOT / "epg", "epg", ignore=shutil.ignore_patterns("__pycache__"))
    Path("epg/tasks/robot/constant.py").write_text("VALUE = 1")
    Path("epg/reader.py").write_text(
        "from epg.jit.njit import compiled\n"
        "from epg.tasks.robot.constant import VALUE\n"
        "@compiled(())\n"
        "def read(): return VALUE\n"
    )

    def printed():
        script = "from epg.reader import read; print(read(), len(read.stats.cache_hits))"
        return run(sys.executable, "-c", script, env={"XDG_CACHE_HOME": "cache"}).stdout

    assert [printed(), printed()] == ["1 0\n", "1 1\n"]
    Path("epg/tasks/robot/constant.py").write_text("VALUE = 22")
    assert printed() == "22 0\n"

"""Each layer includes only those below it, and the Python package uses torch in one folder only."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# From the bottom up.
LAYERS = re.findall(r"^add_subdirectory\((\w+)", (ROOT / "src/CMakeLists.txt").read_text(), re.M)
FOREIGN = re.compile(r"Python\.h|(torch|c10|ATen|pybind11|nanobind)/")


def includes(folder):
    """Each file under `folder`, each name that it includes, and where that is if it is ours."""
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".hpp", ".cpp", ".cu")]
    assert files
    for file in files:
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.M):
            places = (base / name for base in (file.parent, ROOT / "src", ROOT / "include"))
            found = next((place.resolve() for place in places if place.is_file()), None)
            yield file.relative_to(ROOT), name, found


def strays(folder, *allowed):
    return [
        f"{file} includes {name}"
        for file, name, found in includes(folder)
        if found and not any(found.is_relative_to(ROOT / place) for place in (folder, *allowed))
    ]


def test_every_folder_of_the_core_is_a_layer():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def test_a_layer_includes_only_those_below_it():
    for height, layer in enumerate(LAYERS):
        assert not strays(f"src/{layer}", "include", *(f"src/{low}" for low in LAYERS[:height]))


def test_the_layers_below_group_know_nothing_of_groups():
    for layer in LAYERS[: LAYERS.index("group")]:
        names = {name for _, name, _ in includes(f"src/{layer}")}
        assert not names & {"sennit/group.hpp", "sennit/work.hpp", "sennit/sennit.hpp"}, layer


def test_what_is_outside_the_core_includes_only_the_public_headers():
    for folder in ("include", "bindings/common", "bindings/jax", "examples"):
        assert not strays(folder, "include")
    for folder in ("bindings/python", "bindings/torch"):
        assert not strays(folder, "include", "bindings/common")


def test_the_benchmark_includes_only_the_public_headers_and_the_json_writer():
    # It must time what users can call. The JSON writer is inline, and brings in no other header.
    writer = "src/base/json.hpp"
    assert not strays("tools/bench", "include", writer)
    assert not [name for file, name, found in includes("src/base") if found and str(file) == writer]


def test_the_core_knows_neither_python_nor_torch():
    for folder in ("include", "src"):
        assert not [(file, name) for file, name, _ in includes(folder) if FOREIGN.match(name)]


def test_only_the_backend_imports_torch_as_it_loads():
    package = ROOT / "python/sennit"
    for file in package.rglob("*.py"):
        if not file.is_relative_to(package / "torch"):
            assert not re.search(r"^(import|from) (torch|numpy)\b", file.read_text(), re.M), file

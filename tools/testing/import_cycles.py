# SPDX-License-Identifier: GPL-2.0
"""Fail if the Rust files under a directory import each other in a cycle."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"(?<![$\w])(?:crate|super)(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def flatten(tree: str) -> list[str]:
    """Turn `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := INNERMOST_GROUP.search(tree):
        paths = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + paths + tree[group.end() :]
    return tree.split(",")


def named_paths(file: Path) -> Iterator[str]:
    # A file's own tests come last, and may use anything.
    code = re.sub(r"//.*", "", file.read_text()).partition("\nmod tests {")[0]
    for tree in USE.findall(code):
        yield from flatten(tree)
    yield from INLINE_PATH.findall(USE.sub("", code))


def resolve(path: str, importer: Module, modules: set[Module]) -> Module:
    """The innermost module with a file of its own that the path leads through."""
    place = importer
    for name in path.split("::"):
        if name == "crate":
            place = ()
        elif name == "super":
            place = place[:-1]
        elif (*place, name) in modules:
            place = (*place, name)
        else:
            break
    return place


def main(root: Path) -> str | None:
    files = {file.relative_to(root).with_suffix("").parts: file for file in root.rglob("*.rs")}
    imports = {
        module: {resolve(path, module, set(files)) for path in named_paths(file)} - {module, ()}
        for module, file in files.items()
    }
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return "import cycle: " + " -> ".join(str(files[step]) for step in error.args[1][::-1])
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

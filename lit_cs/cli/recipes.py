"""The recipes under configs/, which also ship in the wheel."""

import argparse
import shutil
from pathlib import Path

from lit_cs._util.files import RECIPES, require_local
from lit_cs.errors import listed, require


def find_configs(name: str) -> list[Path]:
    """The files that a name or pattern means: your own if there are any, else the shipped ones for `configs/...`."""
    path = Path(name).expanduser()
    if path.exists():
        return [path]
    found = sorted(path.parent.glob(path.name))
    if not found and path.parts[0] == "configs":
        found = sorted(RECIPES.glob(Path(*path.parts[1:]).as_posix()))
    require(
        found,
        f"there is no config {name}. The recipes in configs/ are "
        f"{listed(sorted(file.name for file in RECIPES.glob('*.yaml')))}",
    )
    return found


def run(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit-cs configs", description="Copy the recipes into a folder.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(args[1:]).folder
    copies = {source: folder / source.relative_to(RECIPES) for source in sorted(RECIPES.rglob("*.yaml"))}
    edited = [copy for source, copy in copies.items() if copy.exists() and copy.read_bytes() != source.read_bytes()]
    require(not edited, f"nothing was copied, as that would overwrite your {listed(edited)}: choose another folder")
    for source, copy in copies.items():
        if not copy.exists():
            require_local(copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
    print(f"Copied {len(copies)} configs into {folder}")

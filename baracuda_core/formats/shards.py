"""Which files make up a checkpoint."""

import re
from pathlib import Path

from baracuda_core.base.errors import FormatError, require
from baracuda_core.formats.mapping import read_json, reading

_NUMBERED = re.compile(r"(.*)-(\d{5})-of-(\d{5,6})(\.\w+)")
_CANDIDATES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "*.gguf",
)


def is_gguf(path: Path) -> bool:
    """By content, since caches keep files under their hashes. If not, it is safetensors."""
    with path.open("rb") as file, reading(path):
        start = file.read(9)
        require(len(start) == 9, f"the file is truncated: it has {len(start)} bytes")
        require(not start.startswith(b"version h"), "this is a Git LFS pointer; run `git lfs pull`")
        require(
            start.startswith(b"GGUF") or start.endswith(b"{"),
            f"unknown format: neither GGUF nor safetensors starts with {start!r}",
        )
    return start.startswith(b"GGUF")


def siblings(path: Path) -> list[Path]:
    """All the shards of `name-00002-of-00003.ext`; any other file stands alone."""
    if not (match := _NUMBERED.fullmatch(path.name)):
        return [path]
    stem, _, count, suffix = match.groups()
    names = (f"{stem}-{n:05}-of-{count}{suffix}" for n in range(1, int(count) + 1))
    return [path.with_name(name) for name in names] or [path]


def files_of(path: Path) -> tuple[list[Path], dict[str, Path]]:
    """The files, and the one in which an index says that each tensor lies."""
    path.stat()
    if path.is_dir():
        path = _model_in(path)
    elif path.suffix != ".json" and not is_gguf(path):
        return [path], {}
    places = _indexed(path) if path.suffix == ".json" else {}
    files = sorted({*places.values()}) or siblings(path)
    for file in files:
        if not file.is_file():
            held = [name for name, place in places.items() if place == file]
            tensor = f"tensor {held[0]!r}: " if held else ""
            raise FormatError(f"{file}: {tensor}this shard of {path.name} is missing")
    return files, places


def _model_in(folder: Path) -> Path:
    for pattern in _CANDIDATES:
        found = [path for path in sorted(folder.glob(pattern)) if not path.name.startswith(".")]
        models = {siblings(path)[0].name: path for path in found}
        if len(models) > 1:
            raise FormatError(f"{folder}: it holds several models; open one of {', '.join(models)}")
        if models:
            return found[0]
    raise FormatError(f"{folder}: it holds no .safetensors or .gguf file")


def _indexed(index: Path) -> dict[str, Path]:
    names = read_json(index).get("weight_map")
    if not isinstance(names, dict) or not names:
        raise FormatError(f"{index}: unknown format: an index of shards has a 'weight_map'")
    for tensor, name in names.items():
        with reading(index, tensor):
            require(
                isinstance(name, str) and not Path(name).anchor and ".." not in Path(name).parts,
                f"its shard {name!r} is not a file in the index's folder",
            )
    return {tensor: index.parent / name for tensor, name in names.items()}

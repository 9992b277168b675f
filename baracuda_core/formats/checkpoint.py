"""The tensors of one model, gathered from its files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.api.tensor import Tensor
from baracuda_core.base.errors import ArgumentTypeError, FormatError, require
from baracuda_core.formats import layers, safetensors_file, shards
from baracuda_core.formats.mapping import read_json, reading
from baracuda_core.formats.quantization_config import QuantizationConfig
from baracuda_core.formats.stored import File, Loader, Stored, Unreadable


class Checkpoint(Mapping[str, Tensor | QuantTensor]):
    """Tensors by name, each read when it is asked for. Nothing needs closing.

    `metadata` has the files' own keys and values, and `config` the config.json beside safetensors.
    """

    def __init__(
        self,
        path: Path,
        tensors: Mapping[str, Any],
        metadata: dict[str, Any],
        config: dict[str, Any] | FormatError,
        mmap: bool = False,
    ) -> None:
        self.path, self.metadata, self._config, self._tensors = path, metadata, config, tensors
        self._loader = Loader(mmap)

    @property
    def config(self) -> dict[str, Any]:
        if isinstance(self._config, FormatError):
            raise FormatError(*self._config.args)
        return self._config

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each tensor, with none read."""
        return {name: tensor.shape for name, tensor in self._tensors.items()}

    def __getitem__(self, name: str) -> Tensor | QuantTensor:
        if name not in self._tensors:
            raise KeyError(f"{self.path} has no tensor {name!r}")
        entry = self._tensors[name]
        if isinstance(entry, Unreadable):
            raise entry.error()
        return entry.map(self._load) if isinstance(entry, QuantTensor) else self._load(entry)

    def _load(self, tensor: Stored | Tensor) -> Tensor:
        return self._loader(tensor) if isinstance(tensor, Stored) else tensor

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, {len(self)} tensors)"


def open(path: str | os.PathLike[str], *, raw: bool = False, mmap: bool = False) -> Checkpoint:
    """Opens a GGUF or safetensors file, an index of shards, or a folder that holds one model.

    A quantised weight is one QuantTensor. With `raw`, every tensor is as the file stores it. With
    `mmap`, tensors are views of the file, which must then not be written to while they live.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"formats.open: 'path' is a {type(path).__name__}, not a path")
    path = Path(path).expanduser()
    files, promised = shards.files_of(path)
    is_gguf = shards.is_gguf(files[0])
    tensors: dict[str, Any] = {}
    places: dict[str, Path] = {}
    metadata: dict[str, Any] = {}
    for file in files:
        with reading(file):
            require(shards.is_gguf(file) == is_gguf, f"its format is not that of {files[0].name}")
        if is_gguf:
            from baracuda_core.formats import gguf_file  # imports the gguf package

            held, keys = gguf_file.read(File(file), raw)
        else:
            held, keys = safetensors_file.read(File(file))
        for name in held:
            with reading(file, name):
                require(name not in places, f"it is in {places.get(name)} too")
            places[name] = file
        tensors |= held
        metadata = keys | metadata
    for name, file in promised.items():
        with reading(file, name):
            require(places.get(name) == file, "the index puts it in this shard, which lacks it")
    if is_gguf:
        with reading(path):
            count = metadata.get("split.tensors.count", len(tensors))
            require(
                count == len(tensors),
                f"the model has {count} tensors, but {len(tensors)} were found; "
                "its shards must keep their names, as in model-00001-of-00003.gguf",
            )
        return Checkpoint(path, tensors, metadata, {}, mmap)
    folder = path if path.is_dir() else path.parent
    try:
        config = read_json(folder / "config.json")
    except FormatError as error:
        # Only codes need the config to be read rightly.
        if raw or not layers.may_have_codes(tensors):
            return Checkpoint(path, tensors, metadata, error, mmap)
        raise
    if not raw:
        settings = QuantizationConfig(folder, config)
        tensors = layers.gathered(tensors, settings)
        with reading(path):
            settings.check()
    return Checkpoint(path, tensors, metadata, config, mmap)

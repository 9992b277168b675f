"""GGUF and safetensors files."""

from baracuda_core.formats.checkpoint import Checkpoint, open
from baracuda_core.formats.hub import fetch
from baracuda_core.formats.mapping import read_json

__all__ = ["Checkpoint", "fetch", "open", "read_json"]

"""GGUF and safetensors files, opened by memory map."""

from baracuda_core.formats.checkpoint import Checkpoint, open

__all__ = ["Checkpoint", "open"]

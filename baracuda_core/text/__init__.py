"""What lies between text and a language model's tensors. It needs the `models` extra."""

from baracuda_core.text.grammar import Grammar
from baracuda_core.text.tokenizer import Tokenizer

__all__ = ["Grammar", "Tokenizer"]

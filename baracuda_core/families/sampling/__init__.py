"""The sampling family: from scores over a vocabulary to tokens."""

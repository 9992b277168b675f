"""The benchmark: Baracuda beside each installed peer, on one card in one run. It needs PyTorch."""

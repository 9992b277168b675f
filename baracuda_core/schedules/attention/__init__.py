"""Prefill attention, with holes for the functors of its variants."""

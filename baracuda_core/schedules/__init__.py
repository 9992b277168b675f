"""Hand-tuned kernel skeletons with holes for functors: IR in, steps out."""

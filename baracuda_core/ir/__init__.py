"""The intermediate representation: typed nodes, the loops that run them, and what is done to both.

`nodes` is the DAG, which `formula` reads from text, `derivative` differentiates, and `to_cuda` and
`to_numpy` emit. A `Loop` gives nodes a shape and memory, and `partition` merges loops into kernels.
"""

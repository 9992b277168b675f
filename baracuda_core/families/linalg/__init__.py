"""Dense linear algebra on batches of matrices.

A few primitives, named as in LAPACK, are library calls (`routines`) with twins on the host
(`primitives`). Every other op, and every gradient, is built on them.
"""

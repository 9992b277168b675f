"""Formulas: Python expressions that become a CUDA functor or a NumPy function.

A formula is any number of lines `name = expression`, then an expression or a tuple of them.
"""

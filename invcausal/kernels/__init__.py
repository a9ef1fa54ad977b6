"""Compiled kernels: arrays in, arrays out.

Kernels are serial, release the GIL and allocate nothing. The tuples of arrays that they work in
are made by the plain functions beside them.
"""

"""Compiled loops. None is specialised on n or d, so each is compiled once per dtype.

The kernels that stream over the model take the rows as a table of raw addresses, which lets them
read replies where they lie. `cpu.ArraySource` is their only caller and vouches for the addresses.
"""

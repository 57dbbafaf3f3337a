"""Emitters of the kernels and of the runtime that calls them."""

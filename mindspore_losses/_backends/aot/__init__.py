"""Runs a generated program as a MindSpore op, of the custom type 'aot'."""

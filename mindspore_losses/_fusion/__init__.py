"""Traces losses that are written in ordinary MindSpore code, for `fuse` and for `RegressionLoss.formula`."""

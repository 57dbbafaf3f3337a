"""Chooses a back end for each call of a loss, and binds it to MindSpore's eager and graph modes with its gradients."""

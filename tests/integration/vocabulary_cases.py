"""The calls that `vocabulary_worker.py` runs on half of the classes."""

import numpy as np

from mindspore_losses._testing import Case, SampleInput

_ALL_OPTIONS = {
    "ignore_index": 1,
    "label_smoothing": 0.1,
    "softcap": 2.0,
    "z_loss": 0.05,
    "class_weight": np.linspace(0.5, 2, 10, dtype=np.float32),
}
_FIELDS = {
    "plain": {"loss": "linear_cross_entropy"},
    "options": {"loss": "linear_cross_entropy", "options": _ALL_OPTIONS},
    "none": {"loss": "linear_cross_entropy", "reduction": "none", "dtype": "float64"},
    "log_probs": {"loss": "linear_token_log_probs", "options": {"temperature": 0.7, "ignore_index": 1}},
    "distillation": {"loss": "linear_distillation", "options": {"temperature": 2.0}},
    "jensen_shannon": {"loss": "linear_distillation", "options": {"beta": 0.3}},
    "across_ranks": {"loss": "linear_cross_entropy", "options": {"ignore_index": 1}},
}
CALLS = [(name, "eager", "cpu") for name in _FIELDS]
CALLS += [("options", "graph", "cpu"), ("log_probs", "graph", "cpu"), ("across_ranks", "graph", "composed")]
CALLS += [("jensen_shannon", "eager", "composed"), ("options", "eager", "native")]


def create_sample(name, class_count=None):
    return SampleInput(Case(shape=(2, 4, 3), class_count=class_count or 10, **_FIELDS[name]))

"""Seeded random shapes, broadcasts, dtypes and options against the float64 references."""

import numpy as np
import pytest
from helpers import assert_matches_reference
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mindspore_losses._testing import LOSSES, Case, devices, get_unsupported_reason

# Around the vector width, where a loop switches from whole vectors to a remainder.
SIZES = st.sampled_from([1, 2, 3, 5, 15, 16, 17, 35])


@st.composite
def draw_broadcast_shape(draw, shape):
    """A vector is excluded, because RelativeL2Loss aligns it with the samples and not with the last axis."""
    rank = draw(st.sampled_from([rank for rank in range(len(shape) + 1) if rank != 1 or len(shape) == 1]))
    return tuple(draw(st.sampled_from([size, 1])) for size in shape[len(shape) - rank :])


@st.composite
def draw_case(draw, device):
    name = draw(st.sampled_from(list(LOSSES)))
    info, dtype = LOSSES[name], draw(st.sampled_from(devices.get_float_dtypes(device)))
    rank = draw(st.sampled_from([rank for rank in info.ranks if rank <= 4]))
    shape = tuple(draw(SIZES) for _ in range(rank))
    shape = info.fit_shape(shape) if info.fit_shape else shape
    assume(np.prod(shape) < 4000)
    # A softmax over one class is constant, which a loss may reject.
    assume(info.class_axis is None or shape[info.class_axis % rank] > 1)
    options = info.options if info.fit_shape else draw(st.sampled_from([info.options, {}]))
    # An isotropic variation needs differences along both axes.
    assume(not options.get("isotropic") or min(shape[-2:]) > 1)
    fields = {"reduction": draw(st.sampled_from(info.reductions or ["mean"])), "options": options}
    label_dtypes = [None, *[dtype] * info.supports_float_labels]
    if info.supports_integer_labels:
        label_dtypes += ["int32", "int64"] if info.class_axis is not None else ["uint8", "int32", "bool"]
    fields["label_dtype"] = draw(st.sampled_from(label_dtypes))
    if info.supports_label_broadcast and draw(st.booleans()):
        fields["label_shape"] = tuple(draw(st.sampled_from([size, 1])) for size in shape)
    if info.weight_layout and draw(st.booleans()):
        is_per_class, full_shape = info.weight_layout == "class", info.get_full_weight_shape(Case(name, shape))
        fields["weight_shape"] = (shape[1 % rank],) if is_per_class else draw(draw_broadcast_shape(full_shape))
    if info.supports_mask and draw(st.booleans()):
        fields["mask_shape"] = draw(draw_broadcast_shape(info.get_full_mask_shape(Case(name, shape, **fields))))
    if info.supports_axis and rank and draw(st.booleans()):
        fields["axis"] = tuple(draw(st.lists(st.integers(-rank, -1), min_size=1, unique=True)))
    case = Case(name, shape, dtype, **fields)
    assume(get_unsupported_reason(case) is None)
    return case


@pytest.mark.filterwarnings("ignore::mindspore_losses.BroadcastWarning")
@pytest.mark.parametrize(
    ("mode", "example_count"),
    [
        ("eager", 25),
        pytest.param("eager", 80, marks=pytest.mark.slow),
        pytest.param("graph", 15, marks=pytest.mark.slow),
    ],
    indirect=["mode"],
)
@pytest.mark.slow_on_fallback_backends
def test_random_cases_match_reference(mode, example_count, backend, device):
    @settings(max_examples=example_count)
    @given(draw_case(device), st.integers(0, 2**16))
    def check_case(case, seed):
        assert_matches_reference(case, seed=seed)

    check_case()

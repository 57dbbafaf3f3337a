"""Reductions in a fixed order: a tree over a batch, a running total per thread, and a tree over the team."""

import math
from collections.abc import Sequence

import numpy as np

from ..._compiler.ir import Op
from ..llvm.control_flow import Variable, emit_if
from ..llvm.values import HALF_DTYPES, Value, create_constant, select
from .intrinsics import create_shared_array, emit_exp_nonpositive, shuffle_xor, synchronize_block
from .kernel import WARP_SIZE
from .threads import Thread

# For each chunk of a batch, whether it is in range, and its values.
Chunks = Sequence[tuple[Value, Sequence[Value]]]

_WARP_BITS = WARP_SIZE.bit_length() - 1


class Accumulator:
    def __init__(self, thread: Thread, op: Op, dtype: str, is_wide: bool = False) -> None:
        """With `is_wide`, a float32 sum is finished in float64 and cannot overflow."""
        self._thread, self._is_max = thread, op is Op.MAX
        self._dtype = "float32" if dtype in HALF_DTYPES else "uint8" if dtype == "bool" else dtype
        zero = create_constant(thread.builder, 0, self._dtype)
        self._identity = zero
        if self._is_max:
            self._identity = zero.to_value(-math.inf if zero.is_float else int(np.iinfo(self._dtype).min))
        self._total = Variable(self._identity)
        self._error = Variable(zero) if zero.is_float and not self._is_max else None
        is_widened = is_wide and self._error is not None and self._dtype == "float32"
        self._overflow = Variable(zero.cast("float64")) if is_widened else None
        self.team_result = self._identity

    def get_total(self) -> Value:
        """The result of this thread so far."""
        return self._total.load()

    def _combine(self, first: Value, second: Value) -> Value:
        if not self._is_max:
            return first + second
        return first.call_intrinsic("maxnum", second) if first.is_float else select(first > second, first, second)

    def _combine_pairwise(self, values: Sequence[Value]) -> Value:
        middle = len(values) // 2
        return self._combine(*map(self._combine_pairwise, (values[:middle], values[middle:]))) if middle else values[0]

    def _combine_chunks(self, chunks: Chunks, dtype: str) -> Value:
        identity = self._identity.cast(dtype)
        return self._combine_pairwise(
            [
                select(is_valid, self._combine_pairwise([x.cast(dtype) for x in lanes]), identity)
                for is_valid, lanes in chunks
            ]
        )

    def add_batch(self, chunks: Chunks) -> None:
        previous, batch = self._total.load(), self._combine_chunks(chunks, self._dtype)
        if self._overflow is not None:
            # Only a batch that would make the total infinite or NaN is partial_sum in float64.
            is_finite = (previous + batch).call_intrinsic("fabs") < math.inf
            with emit_if(~is_finite, likely=False):
                self._overflow.store(self._overflow.load() + self._combine_chunks(chunks, "float64"))
            batch = select(is_finite, batch, 0)
        total = self._combine(previous, batch)
        self._total.store(total)
        if self._error is not None:
            # Knuth's TwoSum gives the rounding error of that addition exactly.
            partial_sum = total - previous
            self._error.store(self._error.load() + ((previous - (total - partial_sum)) + (batch - partial_sum)))

    def reduce_team(self) -> Value:
        """The result of the whole team, in each of its threads."""
        value = self._total.load()
        if self._overflow is not None:
            value = value.cast("float64") + self._overflow.load()
        if self._error is not None:
            error = self._error.load()
            # The error of an infinite total is NaN.
            value += select(error.compare("==", error), error, 0).cast(value.dtype)
        team_mask = self._thread.team_mask
        result = Variable(value)
        with emit_if(team_mask > 0):
            result.store(self._reduce_lanes(value, team_mask, _WARP_BITS))
            with emit_if(team_mask >= WARP_SIZE):
                result.store(self._reduce_warps(result.load()))
        self.team_result = result.load()
        return self.team_result

    def _reduce_lanes(self, value: Value, mask: Value, bit_count: int) -> Value:
        for lane_mask in (1 << bit for bit in range(bit_count)):
            value = select((mask & lane_mask) > 0, self._combine(value, shuffle_xor(value, lane_mask)), value)
        return value

    def _reduce_warps(self, value: Value) -> Value:
        thread, builder = self._thread, self._thread.builder
        block_size, index, team_mask = thread.kernel.block_size, thread.index, thread.team_mask
        warp_count = block_size // WARP_SIZE
        get_pointer = create_shared_array(builder, value.dtype, block_size)

        def load_shared(source: Value) -> Value:
            return Value(builder, builder.load(get_pointer(source)), value.dtype)

        if thread.kernel.has_inner_columns:
            # All lanes of a warp hold the same value. Each lane fetches that of one warp of its team.
            warp, warp_mask = index >> _WARP_BITS, team_mask >> _WARP_BITS
            with emit_if((index % WARP_SIZE) < 1):
                builder.store(value.value, get_pointer(warp))
            synchronize_block(builder)
            value = load_shared((warp & ~warp_mask) | (index & warp_mask))
            return self._reduce_lanes(value, warp_mask, warp_count.bit_length() - 1)
        builder.store(value.value, get_pointer(index))
        synchronize_block(builder)
        values, identity = [], self._identity.cast(value.dtype)
        for first_thread in range(0, block_size, WARP_SIZE):
            source = index % WARP_SIZE + first_thread
            is_in_team = (source & ~team_mask).compare("==", index & ~team_mask)
            values.append(select(is_in_team, load_shared(source), identity))
        return self._combine_pairwise(values)


class ExpSumAccumulator(Accumulator):
    """Σ exp(x - max x). The sum is rescaled whenever `maximum`, which must see each batch first, has grown."""

    def __init__(self, thread: Thread, dtype: str, maximum: Accumulator) -> None:
        super().__init__(thread, Op.SUM, dtype)
        self._maximum = maximum
        # A finite shift makes the exponentials of leading -inf values 0 and not NaN.
        self._lowest = create_constant(thread.builder, float(np.finfo(dtype).min), dtype)
        self._shift = Variable(self._lowest)

    def _rescale_sum(self, maximum: Value) -> Value:
        shift = maximum.call_intrinsic("maxnum", self._lowest)
        factor = emit_exp_nonpositive(self._shift.load() - shift)
        self._shift.store(shift)
        for variable in filter(None, (self._total, self._error)):
            variable.store(variable.load() * factor)
        return shift

    def add_batch(self, chunks: Chunks) -> None:
        shift = self._rescale_sum(self._maximum.get_total())
        super().add_batch([(is_valid, [emit_exp_nonpositive(x - shift) for x in lanes]) for is_valid, lanes in chunks])

    def reduce_team(self) -> Value:
        self._rescale_sum(self._maximum.team_result)
        return super().reduce_team()

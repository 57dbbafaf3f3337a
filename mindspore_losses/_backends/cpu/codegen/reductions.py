"""Emits a kernel's reductions. A sum has one total for each lane, and always adds in the same order."""

import math
from collections.abc import Sequence

from ...._compiler.dtypes import FLOAT_DTYPES, get_bit_width
from ...._compiler.ir import Op
from ...._compiler.loop_ir import LoopOp
from ...llvm.control_flow import Variable, emit_range
from ...llvm.values import HALF_DTYPES, Value, create_constant, create_lane_indices, select, splat
from ..kernel_spec import Accumulator, KernelSpec
from . import memory
from .body import Body, Position


def get_overlapped_column(slot: Value, column_count: Value, width: int) -> Value:
    """`slot`, moved back where a vector from there would pass the end of the row."""
    return slot if width == 1 else slot.call_intrinsic("smin", column_count - width)


class ReductionEmitter:
    def __init__(self, spec: KernelSpec, accumulator: Accumulator, body: Body, column_count: Value) -> None:
        self._spec, self._accumulator, self._body, self._column_count = spec, accumulator, body, column_count
        self._op, self._term_index, self._result_operand = accumulator.reduction
        dtype = accumulator.dtype
        identity: float = 0
        if self._op is Op.MAX and dtype in FLOAT_DTYPES:
            identity = -math.inf
        elif self._op is Op.MAX and dtype.startswith("int"):
            identity = -(2 ** (get_bit_width(dtype) - 1))
        self._identity = create_constant(column_count.builder, identity, dtype, spec.width)

    def _combine(self, total: Value, term: Value) -> Value:
        # MAX skips a NaN, which reaches a loss through the element itself.
        return select(term > total, term, total) if self._op is Op.MAX else total + term

    def _combine_pairwise(self, terms: Sequence[Value]) -> Value:
        if len(terms) == 1:
            return terms[0]
        half = len(terms) // 2
        return self._combine(self._combine_pairwise(terms[:half]), self._combine_pairwise(terms[half:]))

    def _store_result(self, total: Value, byte_offset: Value | int) -> None:
        if self._op is Op.MEAN:
            divisor = self._body.load_constant(self._spec.divisor_constant, "float64")
            total = total.cast("float64") / splat(divisor, total.width)
        result = total.cast(self._spec.operands[self._result_operand].dtype)
        memory.store_value(self._body.addresses[self._result_operand], byte_offset, result)

    def initialize(self) -> None:
        raise NotImplementedError

    def accumulate(self, position: Position) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        raise NotImplementedError


class InnerEmitter(ReductionEmitter):
    """Reduces along the columns, in registers."""

    def initialize(self) -> None:
        count = self._spec.unroll_factor if self._op is Op.MAX else 1
        self.totals = [Variable(self._identity) for _ in range(count)]

    @property
    def can_overflow(self) -> bool:
        """Whether the main loop adds float32 terms, whose sum may overflow where the float64 total would not."""
        term = self._spec.instructions[self._term_index]
        is_narrow = term.dtype in ("bfloat16", "float32") and term.op is not LoopOp.EXP_NONPOSITIVE
        return is_narrow and self._op is not Op.MAX

    def accumulate(self, position: Position) -> None:
        terms = [x.cast("float32") if x.dtype in HALF_DTYPES else x for x in self._get_terms(position)]
        if self._op is not Op.MAX:
            # Two levels of float32 additions keep a mean's relative error under 2e-7, and save most conversions.
            terms = [self._combine_pairwise([x if x.is_float else x.cast("int64") for x in terms])]
        for total, term in zip(self.totals, terms, strict=False):
            total.store(self._combine(total.load(), term.cast(self._accumulator.dtype)))

    def _get_terms(self, position: Position) -> list[Value]:
        terms = self._body.get_vectors(self._term_index, position)
        if self._op is Op.MAX or position.slot is position.column:
            return terms
        width = self._spec.width
        overlap = splat((position.slot - position.column).cast("int32"), width)
        return [select(create_lane_indices(overlap.builder, "int32", width) >= overlap, terms[0], 0)]

    def finalize(self) -> None:
        total = self._combine_pairwise([variable.load() for variable in self.totals])
        while total.width > 2:
            half = total.width // 2
            total = self._combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        self._store_result(self._combine_pairwise([total.get_lane(lane) for lane in range(total.width)]), 0)


class OuterEmitter(ReductionEmitter):
    """Reduces each column over the rows, in scratch memory."""

    def _get_slots(self, slot: Value, vector_count: int) -> list[tuple[Value, Value]]:
        operand = self._accumulator.operand
        address = self._body.addresses[operand]
        return [(address, offset) for offset in self._body.get_byte_offsets(operand, slot, vector_count)]

    def initialize(self) -> None:
        with emit_range(0, self._column_count, self._spec.width) as slot:
            memory.store_value(*self._get_slots(slot, 1)[0], self._identity)

    def accumulate(self, position: Position) -> None:
        dtype, terms = self._accumulator.dtype, self._body.get_vectors(self._term_index, position)
        for location, term in zip(self._get_slots(position.slot, position.vector_count), terms, strict=True):
            total = memory.load_value(*location, dtype, self._spec.width)
            if self._op is Op.MAX and total.is_float:
                # Keeps LLVM from making a masked store, which is slow on AMD processors.
                total = total.call_intrinsic("arithmetic.fence")
            memory.store_value(*location, self._combine(total, term.cast(dtype)))

    def finalize(self) -> None:
        width = self._spec.width
        with emit_range(0, self._column_count, width) as slot:
            total = memory.load_value(*self._get_slots(slot, 1)[0], self._accumulator.dtype, width)
            column = get_overlapped_column(slot, self._column_count, width)
            self._store_result(total, self._body.get_byte_offsets(self._result_operand, column, 1)[0])

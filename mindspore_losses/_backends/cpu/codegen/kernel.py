"""Emits the loops of a kernel over one tile. No load or store is masked."""

import math
from functools import reduce
from operator import or_
from typing import Any

from llvmlite import ir

from ...._compiler.dtypes import get_item_size
from ...llvm.control_flow import Variable, define_function, emit_if, emit_range, emit_while
from ...llvm.values import Value, select
from ..kernel_spec import KernelSpec
from . import memory
from .body import Body, Position
from .reductions import InnerEmitter, OuterEmitter, ReductionEmitter, get_overlapped_column


def _find_first_aligned_column(spec: KernelSpec, body: Body) -> Value | None:
    """Where non-temporal stores can start. A sum starts at 0, so that its order does not depend on an address."""
    nontemporal = [index for index, operand in enumerate(spec.operands) if operand.uses_nontemporal_store]
    has_packed_signs = any(get_item_size(operand.dtype) == 0 for operand in spec.operands)
    if not nontemporal or spec.accumulators or has_packed_signs:
        return None
    index = nontemporal[0]
    return (-body.addresses[index] & (body.get_vector_alignment(index) - 1)) // get_item_size(
        spec.operands[index].dtype
    )


def _emit_vectors(body: Body, emitters: list[ReductionEmitter], position: Position) -> None:
    body.evaluate(position)
    for emitter in emitters:
        emitter.accumulate(position)


def _emit_main_loop(
    spec: KernelSpec, body: Body, emitters: list[ReductionEmitter], slot: Variable, column_count: Value
) -> None:
    sums = [item.totals[0] for item in emitters if isinstance(item, InnerEmitter) and item.can_overflow]
    variables = [slot, *(total for item in emitters if isinstance(item, InnerEmitter) for total in item.totals)]
    initial_values = [variable.load() for variable in variables]
    step = spec.unroll_factor * spec.width
    last_column = column_count - step
    with emit_while(column_count.builder, lambda: slot.load() <= last_column):
        column = slot.load()
        position = Position(column, column, spec.unroll_factor)
        body.emit_prefetches(position)
        _emit_vectors(body, emitters, position)
        slot.store(column + step)
    if sums:
        is_finite = [total.load().call_intrinsic("fabs") < math.inf for total in sums]
        # The remainder loop widens each term first, so it repeats a row whose float32 additions may have overflowed.
        with emit_if(reduce(or_, (memory.pack_mask(~mask) for mask in is_finite)).cast("bool"), likely=False):
            for variable, value in zip(variables, initial_values, strict=True):
                variable.store(value)


def _emit_row(spec: KernelSpec, body: Body, emitters: list[ReductionEmitter], column_count: Value) -> None:
    width, stop = spec.width, column_count
    first_column = _find_first_aligned_column(spec, body) if spec.unroll_factor > 1 else None
    slot = Variable(first_column or column_count.to_value(0))
    if spec.unroll_factor > 1:
        _emit_main_loop(spec, body, emitters, slot, column_count)
    if first_column:
        # One more iteration covers the columns before the aligned one.
        stop += (first_column > 0).cast("int64") * width
    with emit_range(slot.load(), stop, width) as current:
        column = get_overlapped_column(current, column_count, width)
        position = Position(select(current < column_count, column, 0) if first_column else column, current, 1)
        if spec.unroll_factor == 1:
            body.emit_prefetches(position)
        _emit_vectors(body, emitters, position)


def emit_kernel(module: Any, name: str, spec: KernelSpec) -> None:
    builder, (frame, parameters, row_count, column_count) = define_function(module, name, ir.VoidType(), 4)
    body = Body(spec, frame, parameters)
    emitter_type = InnerEmitter if spec.reduces_columns else OuterEmitter
    emitters: list[ReductionEmitter] = [emitter_type(spec, item, body, column_count) for item in spec.accumulators]
    tile_emitters, row_emitters = (emitters, []) if spec.reduces_rows else ([], emitters)
    tile_addresses = body.addresses
    for emitter in tile_emitters:
        emitter.initialize()
    with emit_range(0, row_count) as row:
        body.enter_row(row)
        for emitter in row_emitters:
            emitter.initialize()
        _emit_row(spec, body, emitters, column_count)
        for emitter in row_emitters:
            emitter.finalize()
    body.addresses = tile_addresses
    for emitter in tile_emitters:
        emitter.finalize()
    builder.ret_void()

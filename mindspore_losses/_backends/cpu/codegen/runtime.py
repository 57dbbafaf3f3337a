"""Emits `const char *run(record, buffers, stream)`, which executes a launch record. It is re-entrant."""

from typing import Any

from llvmlite import ir

from ...llvm.control_flow import Variable, create_index, define_function, emit_if, emit_range
from ...llvm.values import INT64, Value, select
from .. import abi
from .libc import call_address, call_int, call_word, define_global, format_text, get_symbol_address
from .memory import allocate_words, load_value, load_word, offset_words, store_word, update_atomic
from .thread_pool import emit_thread_pool

OUT_OF_MEMORY_TEXT = "the CPU kernels could not allocate their scratch memory."

# The words of a job. The floating-point environment comes last.
_PASS, _BUFFERS, _WORKSPACE, _STATUS, _SCRATCH_BYTES, _IS_OUT_OF_MEMORY, _FLOAT_ENVIRONMENT = range(7)
_JOB_LENGTH = _FLOAT_ENVIRONMENT + 8
_MAX_ERROR_BYTES = 1024


def _emit_get_thread_memory(module: Any) -> None:
    """get_thread_memory(byte_count) gives aligned memory that the thread keeps until it exits, or 0."""
    define_global(module, "key", abi.WORD_BYTES)
    define_global(module, "key_once", abi.WORD_BYTES)
    builder, _ = define_function(module, "create_key", ir.VoidType(), 0)
    ir.Function(module, ir.FunctionType(ir.IntType(32), [INT64]), "free")
    call_int(builder, "pthread_key_create", get_symbol_address(builder, "key"), get_symbol_address(builder, "free"))
    builder.ret_void()

    builder, (byte_count,) = define_function(module, "get_thread_memory", INT64, 1)
    call_int(builder, "pthread_once", *(get_symbol_address(builder, name) for name in ("key_once", "create_key")))
    key = load_value(get_symbol_address(builder, "key"), 0, "uint32").cast("int64")
    # The block's first word is its capacity.
    block = call_word(builder, "pthread_getspecific", key)
    with emit_if(block.cast("bool")), emit_if(load_word(block) >= byte_count):
        builder.ret((block + abi.CACHE_LINE_BYTES).value)
    call_int(builder, "free", block)
    capacity = (byte_count + (byte_count >> 2)) | (abi.CACHE_LINE_BYTES - 1)
    block = call_word(builder, "aligned_alloc", abi.CACHE_LINE_BYTES, capacity + (abi.CACHE_LINE_BYTES + 1))
    call_int(builder, "pthread_setspecific", key, block)
    with emit_if(block.compare("==", 0)):
        builder.ret(INT64(0))
    store_word(block, 0, capacity)
    builder.ret((block + abi.CACHE_LINE_BYTES).value)


def _emit_step(job: Value, step: Value, tile_index: Value, frame: Value, scratch: Value) -> None:
    current_pass = load_word(job, _PASS)
    rank, operand_count = load_word(current_pass, abi.RANK), load_word(step, abi.OPERAND_COUNT)
    operands, operand_length = offset_words(step, abi.STEP_FIELDS), rank + abi.OPERAND_FIELDS
    with emit_range(0, operand_count) as position:
        operand = offset_words(operands, position * operand_length)
        buffer = load_word(operand, abi.BUFFER)
        base = load_word(load_word(job, _BUFFERS), buffer.call_intrinsic("smax", 0))
        for special, address in ((abi.WORKSPACE_BUFFER, load_word(job, _WORKSPACE)), (abi.SCRATCH_BUFFER, scratch)):
            base = select(buffer.compare("==", special), address, base)
        total = Variable(select(buffer.compare("==", abi.NO_BUFFER), 0, base) + load_word(operand, abi.OFFSET))
        with emit_range(0, rank) as axis:
            total.store(total.load() + load_word(tile_index, axis) * load_word(operand, axis + abi.OPERAND_FIELDS))
        store_word(frame, position + 1, total.load())
    sizes = []
    for extent in (abi.ROW_EXTENT, abi.COLUMN_EXTENT):
        axis = load_word(step, extent + abi.EXTENT_AXIS)
        is_last = (load_word(tile_index, axis) + 1).compare("==", load_word(current_pass, axis + abi.PASS_FIELDS))
        last_size, size = (load_word(step, extent + field) for field in (abi.EXTENT_LAST_SIZE, abi.EXTENT_SIZE))
        sizes.append(select(is_last, last_size, size))
    call_address(load_word(step, abi.KERNEL), frame, offset_words(operands, operand_count * operand_length), *sizes)


def _emit_run_task(module: Any) -> None:
    builder, (job, task, is_first_on_helper) = define_function(module, "run_task", INT64, 3)
    current_pass = load_word(job, _PASS)
    rank, tiles_per_task = load_word(current_pass, abi.RANK), load_word(current_pass, abi.TILES_PER_TASK)
    tile_index, frame = allocate_words(rank), allocate_words(load_word(current_pass, abi.FRAME_LENGTH))
    store_word(frame, 0, load_word(job, _STATUS))
    with emit_if(is_first_on_helper.cast("bool")):
        # The caller may flush subnormal numbers to 0, and a result must not depend on the thread that computes it.
        call_int(builder, "fesetenv", offset_words(job, _FLOAT_ENVIRONMENT))
    scratch = call_word(builder, "get_thread_memory", load_word(job, _SCRATCH_BYTES))
    with emit_if(scratch.compare("==", 0)):
        update_atomic("xchg", offset_words(job, _IS_OUT_OF_MEMORY), 1)
        builder.ret(INT64(0))
    first_tile = task * tiles_per_task
    stop = (first_tile + tiles_per_task).call_intrinsic("smin", load_word(current_pass, abi.TILE_COUNT))
    with emit_range(first_tile, stop) as tile:
        quotient = Variable(tile)
        with emit_range(0, rank) as position:
            axis = rank - position - 1
            count = load_word(current_pass, axis + abi.PASS_FIELDS)
            store_word(tile_index, axis, quotient.load() % count)
            quotient.store(quotient.load() // count)
        step = Variable(offset_words(current_pass, rank + abi.PASS_FIELDS))
        with emit_range(0, load_word(current_pass, abi.STEP_COUNT)):
            _emit_step(job, step.load(), tile_index, frame, scratch)
            step.store(offset_words(step.load(), load_word(step.load(), abi.LENGTH)))
    builder.ret(INT64(0))


def _emit_pass(job: Value, current_pass: Value) -> None:
    builder = job.builder
    store_word(job, _PASS, current_pass)
    tiles_per_task, thread_count = (
        load_word(current_pass, abi.TILES_PER_TASK),
        load_word(current_pass, abi.THREAD_COUNT),
    )
    task_count = (load_word(current_pass, abi.TILE_COUNT) + tiles_per_task - 1) // tiles_per_task
    is_done = Variable(create_index(builder, 0))
    with emit_if(thread_count > 1):
        call_int(builder, "fegetenv", offset_words(job, _FLOAT_ENVIRONMENT))
        is_done.store(call_word(builder, "run_parallel", job, task_count, thread_count))
    with emit_if(is_done.load().compare("==", 0)), emit_range(0, task_count) as task:
        call_word(builder, "run_task", job, task, 0)


def _emit_run(module: Any, name: str) -> None:
    define_global(module, "out_of_memory_text", OUT_OF_MEMORY_TEXT.encode() + b"\0")
    builder, (record, buffers, _) = define_function(module, name, INT64, 3)
    out_of_memory_text = get_symbol_address(builder, "out_of_memory_text")
    message_count, scratch_bytes = load_word(record, abi.MESSAGE_COUNT), load_word(record, abi.SCRATCH_BYTES)
    job, status = allocate_words(create_index(builder, _JOB_LENGTH)), allocate_words(message_count)
    # The calling thread's memory holds its scratch and then a small workspace, or finally the error text.
    thread_workspace_bytes = load_word(record, abi.THREAD_WORKSPACE_BYTES)
    thread_memory = call_word(builder, "get_thread_memory", scratch_bytes + thread_workspace_bytes + _MAX_ERROR_BYTES)
    with emit_if(thread_memory.compare("==", 0)):
        builder.ret(out_of_memory_text.value)
    given_workspace = load_word(buffers, load_word(record, abi.WORKSPACE_INDEX))
    workspace = select(thread_workspace_bytes > 0, thread_memory + scratch_bytes, given_workspace)
    fields = {_BUFFERS: buffers, _WORKSPACE: workspace, _STATUS: status, _SCRATCH_BYTES: scratch_bytes}
    for field, word in fields.items():
        store_word(job, field, word)
    store_word(job, _IS_OUT_OF_MEMORY, 0)
    with emit_range(0, message_count) as index:
        store_word(status, index, 0)
    current_pass = Variable(offset_words(record, message_count + abi.HEADER_FIELDS))
    with emit_range(0, load_word(record, abi.PASS_COUNT)):
        _emit_pass(job, current_pass.load())
        current_pass.store(offset_words(current_pass.load(), load_word(current_pass.load(), abi.LENGTH)))
    # Orders this thread's non-temporal stores before whatever signals completion.
    builder.fence("seq_cst")
    with emit_range(0, message_count) as index, emit_if(load_word(status, index).cast("bool")):
        text_format = record + load_word(record, index + abi.HEADER_FIELDS)
        format_text(thread_memory, _MAX_ERROR_BYTES, text_format, load_word(status, index))
        builder.ret(thread_memory.value)
    builder.ret(select(load_word(job, _IS_OUT_OF_MEMORY).cast("bool"), out_of_memory_text, 0).value)


def emit_runtime(module: Any, name: str) -> None:
    _emit_get_thread_memory(module)
    _emit_run_task(module)
    emit_thread_pool(module)
    _emit_run(module, name)
    for function in module.functions:
        if function.blocks and function.name != name:
            function.linkage = "internal"

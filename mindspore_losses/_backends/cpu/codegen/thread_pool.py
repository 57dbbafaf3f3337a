"""Emits the thread pool. A caller waits for tasks, never for threads, so a helper that starts late costs nothing.

The pool is static and serves one job at a time; a concurrent caller runs its tasks alone. Each thread has a range of
tasks, and takes from the others' when its own is empty. A helper reads the job only while it holds a claimed task, so
the job outlives every use. All shared words are accessed with acquire or release order, as AArch64 requires.
"""

from typing import Any

from llvmlite import ir

from ...llvm.control_flow import Variable, create_index, define_function, emit_if, emit_range, emit_while
from ...llvm.values import INT32, INT64, Value, call_function, select
from .. import abi, tuning
from . import memory
from .libc import call_int, call_word, define_global, get_symbol_address

# Byte offsets in the pool. Each shared field and each range has its own cache line.
_FIELD_BYTES = 128
_OWNER, _JOB, _RANGE_COUNT, _PENDING, _WAKE_SEMAPHORE, _DONE_SEMAPHORE, _PRIVATE = range(
    0, 7 * _FIELD_BYTES, _FIELD_BYTES
)
_RANGES = _PRIVATE + _FIELD_BYTES
_HELPER_HANDLES = _RANGES + abi.MAX_THREAD_COUNT * _FIELD_BYTES
_POOL_BYTES = _HELPER_HANDLES + abi.MAX_THREAD_COUNT * abi.WORD_BYTES
# Only the owner accesses these.
_PROCESS_ID, _HELPER_COUNT, _CORE_COUNT, _EXCLUDED_CORE = range(_PRIVATE, _PRIVATE + 4 * abi.WORD_BYTES, abi.WORD_BYTES)
_NO_CORE, _AFFINITY_UNSET = -1, -2
# The words of the C library's cpu_set_t.
_MASK_LENGTH = 16
# A range is one word: its end in the high half and its next task in the low half.
_HALF_BITS = 32


def _get_field(builder: Any, offset: int) -> Value:
    return get_symbol_address(builder, "pool") + offset


def _emit_spin_hint(builder: Any) -> None:
    if builder.module.triple.startswith("aarch64"):
        full_system = 15
        call_function(builder, "llvm.aarch64.isb", ir.VoidType(), [INT32(full_system)])
    else:
        call_function(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])


def _emit_semaphore_wait(builder: Any, offset: int) -> None:
    # A signal interrupts the wait.
    with emit_while(builder, lambda: call_int(builder, "sem_wait", _get_field(builder, offset)).cast("bool")):
        pass


def _emit_drain_ranges(module: Any) -> None:
    """drain_ranges(thread_index) runs tasks until none is left, and returns their number."""
    builder, (thread_index,) = define_function(module, "drain_ranges", INT64, 1)
    range_count = memory.load_atomic(_get_field(builder, _RANGE_COUNT))
    completed, task = Variable(create_index(builder, 0)), Variable(create_index(builder, 0))
    with emit_range(0, range_count) as step:
        address = _get_field(builder, _RANGES) + (thread_index + step) % range_count * _FIELD_BYTES

        def claim_task() -> Value:
            word = memory.update_atomic("add", address, 1)
            task.store(word & (2**_HALF_BITS - 1))
            return task.load() < (word >> _HALF_BITS)

        with emit_while(builder, claim_task):
            job = memory.load_atomic(_get_field(builder, _JOB))
            is_first_on_helper = (thread_index > 0) & completed.load().compare("==", 0)
            call_word(builder, "run_task", job, task.load(), is_first_on_helper.cast("int64"))
            completed.store(completed.load() + 1)
    builder.ret(completed.load().value)


def _emit_helper(module: Any) -> None:
    builder, (thread_index,) = define_function(module, "run_helper", INT64, 1)
    with emit_while(builder, lambda: thread_index > 0):
        spins_left = Variable(create_index(builder, tuning.HELPER_SPIN_COUNT))

        def should_spin() -> Value:
            is_awake = call_int(builder, "sem_trywait", _get_field(builder, _WAKE_SEMAPHORE)).compare("==", 0)
            with emit_if(~is_awake & (spins_left.load() <= 0)):
                _emit_semaphore_wait(builder, _WAKE_SEMAPHORE)
            return ~is_awake & (spins_left.load() > 0)

        with emit_while(builder, should_spin):
            _emit_spin_hint(builder)
            spins_left.store(spins_left.load() - 1)
        completed = call_word(builder, "drain_ranges", thread_index)
        with emit_if(completed > 0):
            pending = memory.update_atomic("sub", _get_field(builder, _PENDING), completed)
            with emit_if(pending.compare("==", completed)):
                call_int(builder, "sem_post", _get_field(builder, _DONE_SEMAPHORE))
    builder.ret(INT64(0))


def _emit_set_helper_affinity(module: Any) -> None:
    """set_helper_affinity(excluded_core) gives helpers the process's cores, since their creator may be bound to one."""
    builder, (excluded_core,) = define_function(module, "set_helper_affinity", INT64, 1)
    mask, mask_bytes = memory.allocate_words(create_index(builder, _MASK_LENGTH)), _MASK_LENGTH * abi.WORD_BYTES
    with emit_if(memory.load_word(_get_field(builder, _EXCLUDED_CORE)).compare("==", excluded_core)):
        builder.ret(INT64(0))
    memory.store_word(_get_field(builder, _EXCLUDED_CORE), 0, excluded_core)
    process_id = memory.load_word(_get_field(builder, _PROCESS_ID))
    with emit_if(call_int(builder, "sched_getaffinity", process_id, mask_bytes, mask).cast("bool")):
        builder.ret(INT64(0))
    core_count = Variable(create_index(builder, 0))
    with emit_range(0, create_index(builder, _MASK_LENGTH)) as index:
        word = memory.load_word(mask, index)
        core_count.store(core_count.load() + word.call_intrinsic("ctpop"))
        is_excluded = (excluded_core >> 6).compare("==", index).cast("int64")
        memory.store_word(mask, index, word & ~(is_excluded << (excluded_core & 63)))
    memory.store_word(_get_field(builder, _CORE_COUNT), 0, core_count.load())
    with emit_range(0, memory.load_word(_get_field(builder, _HELPER_COUNT))) as index:
        # An empty mask is rejected, and changes nothing.
        handle = memory.load_word(_get_field(builder, _HELPER_HANDLES), index)
        call_int(builder, "pthread_setaffinity_np", handle, mask_bytes, mask)
    builder.ret(INT64(0))


def _emit_acquire_pool(builder: Any) -> None:
    """Returns 0 from the function if another thread owns the pool. The owner word holds a process id."""
    process_id, owner = call_int(builder, "getpid"), _get_field(builder, _OWNER)
    # After a fork the word may hold the parent's id, which does not lock the child's pool.
    with emit_if(memory.update_atomic("xchg", owner, process_id).compare("==", process_id)):
        builder.ret(INT64(0))
    with emit_if(memory.load_word(_get_field(builder, _PROCESS_ID)).compare("!=", process_id)):
        call_word(builder, "memset", owner + _FIELD_BYTES, 0, _POOL_BYTES - _FIELD_BYTES)
        memory.store_word(_get_field(builder, _PROCESS_ID), 0, process_id)
        for semaphore in (_WAKE_SEMAPHORE, _DONE_SEMAPHORE):
            call_int(builder, "sem_init", _get_field(builder, semaphore), 0, 0)


def _emit_wake_helpers(builder: Any, helper_count: Value, temporary: Value) -> None:
    started, semaphore = _get_field(builder, _HELPER_COUNT), _get_field(builder, _WAKE_SEMAPHORE)
    with emit_range(memory.load_word(started), helper_count):
        index, function = memory.load_word(started) + 1, get_symbol_address(builder, "run_helper")
        # If the system refuses a thread, the others take its tasks.
        with emit_if(call_int(builder, "pthread_create", temporary, 0, function, index).compare("==", 0)):
            call_int(builder, "pthread_setname_np", memory.load_word(temporary), get_symbol_address(builder, "name"))
            call_int(builder, "pthread_detach", memory.load_word(temporary))
            memory.store_word(_get_field(builder, _HELPER_HANDLES), index - 1, memory.load_word(temporary))
            memory.store_word(started, 0, index)
            memory.store_word(_get_field(builder, _EXCLUDED_CORE), 0, _AFFINITY_UNSET)
    has_few_cores = memory.load_word(_get_field(builder, _CORE_COUNT)) <= tuning.MAX_CORE_COUNT_FOR_EXCLUSION
    call_word(builder, "set_helper_affinity", select(has_few_cores, call_int(builder, "sched_getcpu"), _NO_CORE))
    # A helper that slept through the previous job has not yet consumed its wake-up.
    call_int(builder, "sem_getvalue", semaphore, temporary)
    with emit_range(memory.load_value(temporary, 0, "int32").cast("int64"), helper_count):
        call_int(builder, "sem_post", semaphore)


def _emit_run_parallel(module: Any) -> None:
    """run_parallel(job, task_count, thread_count) returns 1 after all tasks, or 0 at once if the pool is busy."""
    builder, (job, task_count, thread_count) = define_function(module, "run_parallel", INT64, 3)
    temporary = memory.allocate_words(create_index(builder, 1))
    _emit_acquire_pool(builder)
    pending = _get_field(builder, _PENDING)
    # The caller holds one more count, so a helper reaches 0 and posts only if the caller has gone to sleep.
    for field, word in ((_PENDING, task_count + 1), (_JOB, job), (_RANGE_COUNT, thread_count)):
        memory.update_atomic("xchg", _get_field(builder, field), word)
    with emit_range(0, thread_count) as index:
        start, end = (task_count * position // thread_count for position in (index, index + 1))
        memory.update_atomic("xchg", _get_field(builder, _RANGES) + index * _FIELD_BYTES, end << _HALF_BITS | start)
    _emit_wake_helpers(builder, thread_count - 1, temporary)
    memory.update_atomic("sub", pending, call_word(builder, "drain_ranges", 0))
    spins_left = Variable(create_index(builder, tuning.CALLER_SPIN_COUNT))
    with emit_while(builder, lambda: (memory.load_atomic(pending) > 1) & (spins_left.load() > 0)):
        _emit_spin_hint(builder)
        spins_left.store(spins_left.load() - 1)
    # Sleeping frees this core for a helper that was preempted within a task.
    with emit_if(memory.update_atomic("sub", pending, 1) > 1):
        call_word(builder, "set_helper_affinity", _NO_CORE)
        _emit_semaphore_wait(builder, _DONE_SEMAPHORE)
    memory.update_atomic("xchg", _get_field(builder, _OWNER), 0)
    builder.ret(INT64(1))


def emit_thread_pool(module: Any) -> None:
    """Needs `run_task(job, task, is_first_on_helper)` in the module."""
    define_global(module, "pool", _POOL_BYTES)
    define_global(module, "name", b"loss-kernels\0")
    _emit_drain_ranges(module)
    _emit_helper(module)
    _emit_set_helper_affinity(module)
    _emit_run_parallel(module)

"""Compiles LLVM modules to object code, and loads host code into this process."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from ..._compiler.code_cache import load_or_compile

# Guards LLVM's global context. A fork waits for it, so that the child does not inherit it locked.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_addresses: dict[Hashable, int] = {}


class Machine(NamedTuple):
    triple: str
    cpu_name: str
    # Comma-separated, such as "+avx2,-avx512f".
    features: str

    def has_feature(self, name: str) -> bool:
        return f"+{name}" in self.features.split(",")


@cache
def get_host_machine() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # LLVM cannot detect them on every AArch64 system. The architecture's baseline then applies.
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _get_code_options(machine: Machine) -> dict[str, Any]:
    if machine.triple.startswith("x86_64"):
        # The JIT's large code model. LLVM may map sections beyond the reach of 32-bit offsets, and would then abort.
        return {"opt": 2, "jit": True}
    return {"opt": 2, "reloc": "pic", "codemodel": "small"}


@cache
def create_target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu_name, machine.features, **_get_code_options(machine))


def optimize_module(source: str, machine: Machine) -> Any:
    """The emitters vectorize, unroll and hoist, so a few cleanup passes replace LLVM's slow default pipeline."""
    target_machine = create_target_machine(machine)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(target_machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(2)))
    return module


def compile_object(source: str, machine: Machine) -> bytes:
    with _lock:
        return bytes(create_target_machine(machine).emit_object(optimize_module(source, machine)))


def compile_assembly(source: str, machine: Machine) -> bytes:
    with _lock:
        return str(create_target_machine(machine).emit_assembly(optimize_module(source, machine))).encode()


def load_host_function(key: Hashable, name: str, create_module: Callable[[], Any]) -> int:
    """The address of the function `name` in the module that `create_module` builds, once for each `key`."""
    with _lock:
        if key not in _addresses:
            source, machine = str(create_module()), get_host_machine()
            toolchain = repr((llvm.llvm_version_info, machine, _get_code_options(machine)))
            code = load_or_compile(source, toolchain, lambda: compile_object(source, machine))
            # The engine takes ownership of its target machine.
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine.__wrapped__(machine))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = int(engine.get_function_address(name))
            # The code is never freed: compiled graphs refer to it, and threads may run it while the process exits.
            engine.detach()
        return _addresses[key]

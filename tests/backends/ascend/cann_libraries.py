"""Builds no-op CANN libraries, under which MindSpore's Ascend plugin selects, fuses and launches kernels.

The libraries report the chip in CANN_SOC_NAME, and compute nothing. They append each launch and copy to the file in
CANN_CALL_LOG.
"""

import os
import re
import shutil
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

MINDSPORE_DIRECTORY = Path(find_spec("mindspore").origin).parent
PLUGIN_DIRECTORY = MINDSPORE_DIRECTORY / "lib/plugin"
SOC_NAMES = {"910A": "Ascend910A", "310P": "Ascend310P3", "910B": "Ascend910B3"}
# The libraries of MindSpore that link against CANN.
CLIENT_LIBRARIES = [
    PLUGIN_DIRECTORY / "libmindspore_ascend.so.2",
    PLUGIN_DIRECTORY / "libmindspore_ops_ascend.so",
    MINDSPORE_DIRECTORY / "lib/libmindspore_ge_backend.so",
    *(
        PLUGIN_DIRECTORY / f"ascend/lib{name}.so"
        for name in ("mindspore_ascend_res_manager", "d_collective", "mindspore_graph_ir", "hccl_plugin")
    ),
    *PLUGIN_DIRECTORY.rglob("libshmem.so"),
]
# These must exist for the dynamic loader. Their symbols are all in libascendcl.
EMPTY_LIBRARIES = (
    "ge_runner graph msprofiler hccl runtime platform c_sec nnopbase ascend_hal acl_op_compiler acl_tdt_channel profapi"
)
# Symbols that the plugin resolves with dlsym and that do not start with "acl".
DLSYM_SYMBOLS = """
    rtKernelLaunch MsprofSysCycleTime MsprofGetHashId MsprofReportApi MsprofReportCompactInfo MsprofRegisterCallback
    MsprofReportAdditionalInfo HcclSetConfig InitHugeMemThreadLocal UnInitHugeMemThreadLocal ReleaseHugeMem
"""
C_PRELUDE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static long return_zero() { return 0; }
static void *vtable[16] = {[0 ... 15] = return_zero};
extern char _ZNSs4_Rep20_S_empty_rep_storageE[];
static long log_call(const char *category, const char *name) {
    FILE *file = getenv("CANN_CALL_LOG") ? fopen(getenv("CANN_CALL_LOG"), "a") : NULL;
    if (file) { fprintf(file, "%s:%s\n", category, name); fclose(file); }
    return 0;
}
"""
# Parameters and body of each function, by the first pattern that matches its demangled name.
FUNCTION_BODIES = {
    r"^aclrtGetSocName$": '() { return (long)getenv("CANN_SOC_NAME"); }',
    r"^aclrtGetDeviceCount$": "(int *count) { *count = 1; return 0; }",
    r"^aclrtGetDevice$": "(int *device) { *device = 0; return 0; }",
    r"^aclrtGetMemInfo$": "(int type, size_t *free, size_t *total) { *free = *total = 6UL << 30; return 0; }",
    r"^aclsysGetCANNVersion$": """(int package, char *fields) {
        strcpy(fields, "8.5.0"); strcpy(fields + 128, "8"); strcpy(fields + 192, "5");
        strcpy(fields + 256, "0"); strcpy(fields + 320, "0"); return 0; }""",
    r"^(acltdtReceiveTensor|aclrtProcessReport)$": "() { for (;;) sleep(1000); }",
    r"^rtKernelLaunch$": '() { return log_call("dvm", "fused"); }',
    r"^aclrtMalloc(Host|Align32)?$": "(void **out, size_t size) { *out = calloc(1, size); return 0; }",
    r"^aclrt(Create(Stream(WithConfig)?|Context|Event((Ex)?WithFlag)?)|GetCurrentContext)$": (
        "(void **out) { *out = calloc(1, 64); return 0; }"
    ),
    r"^aclrtMemcpy(Async)?$": """(void *destination, size_t capacity, void *source, size_t size, int direction) {
        memmove(destination, source, size);
        return log_call("copy", direction == 2 ? "to_host" : direction == 3 ? "on_device" : "to_device"); }""",
    r"^aclopCompileAndExecute(V2)?$": '(char *name) { return log_call("aclop", name); }',
    r"^acl(op|mdl|tdt|rtAllocator|prof)?Create": "() { return (long)calloc(1, 64); }",
    r"^ge::Operator::Operator\(|CreateOperator": (
        "(void **self) { self[0] = vtable; self[1] = self[2] = 0; return (long)self; }"
    ),
    r"^ge::Operator::(GetName|GetOpType)\(\)": (
        "(char **out) { *out = _ZNSs4_Rep20_S_empty_rep_storageE + 24; return (long)out; }"
    ),
    # Each constructs or returns an object that holds a shared pointer.
    r"^ge::(AscendString|TensorDesc|Shape|Tensor|TensorType|Promote|Graph|GraphBuffer)::\1\("
    r"|^ge::.*::Get\w+(Desc|Shape)\(": ("(char *self) { return (long)memset(self, 0, 16); }"),
    r"IsExistOp": "() { return 1; }",
    r"StatusFactory": "() { long *map = calloc(8, 8); map[3] = map[4] = (long)&map[1]; return (long)map; }",
    r"": "() { return 0; }",
}


def get_unavailable_reason():
    if not version("mindspore").startswith("2.10."):
        return "the CANN stubs match the Ascend plugin of MindSpore 2.10"
    if not all(path.exists() for path in CLIENT_LIBRARIES):
        return "this build of MindSpore has no Ascend plugin"
    if not all(map(shutil.which, ("cc", "nm", "c++filt", "strings"))):
        return "the CANN stubs need a C compiler and binutils"
    return None


def run_command(*command, stdin=None):
    return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, check=True).stdout


def find_linked_symbols():
    """Map each CANN symbol that the plugin links against to its demangled name."""
    undefined = set(re.findall(r" U ([^@\s]+)$", run_command("nm", "-D", "-u", *CLIENT_LIBRARIES), re.MULTILINE))
    providers = [*CLIENT_LIBRARIES, *MINDSPORE_DIRECTORY.glob("lib/*.so*"), *MINDSPORE_DIRECTORY.glob("*.so")]
    symbols = sorted(undefined - set(run_command("nm", "-D", "--defined-only", *providers).split()))
    names = run_command("c++filt", stdin="\n".join(symbols)).splitlines()
    prefixes = ("ge::", "acl", "hal", "rt", "Hccl")
    return {symbol: name for symbol, name in zip(symbols, names, strict=True) if name.startswith(prefixes)}


def find_dlsym_symbols():
    extra_libraries = [MINDSPORE_DIRECTORY / f"lib/libmindspore_{name}.so" for name in ("pyboost", "profiler")]
    strings = run_command("strings", *CLIENT_LIBRARIES, *extra_libraries)
    return {*re.findall(r"^acl[A-Za-z0-9]+$", strings, re.MULTILINE), *DLSYM_SYMBOLS.split()}


def define_function(symbol, name):
    return f"long {symbol}" + next(body for pattern, body in FUNCTION_BODIES.items() if re.search(pattern, name))


def define_kernel(name):
    return f'long {name}() {{ return log_call("aclnn", "{name}"); }} long {name}GetWorkspaceSize() {{ return 0; }}'


def compile_library(directory, name, functions):
    dependencies = [] if name == "ascendcl" else ["-Wl,--no-as-needed", f"-L{directory}", "-lascendcl"]
    flags = ["-w", "-shared", "-fPIC", f"-Wl,-soname,lib{name}.so", "-o", directory / f"lib{name}.so"]
    run_command("cc", *flags, "-xc", "-", *dependencies, stdin=C_PRELUDE + "\n".join(functions))


def build_cann_home(home):
    """Fill the directory `home`, whose path must contain "Ascend", like an installation of CANN 8.5."""
    library_directory = home / "lib64"
    for directory in (library_directory, home / "opp", home / "python/te"):
        directory.mkdir(parents=True)
    (home / "python/te/__init__.py").touch()
    (home / "python/te/version.py").write_text('version = "8.5.0"')
    # MindSpore's TBE ops import CANN's Python packages. No loss uses them.
    (home / "python/sitecustomize.py").write_text(
        'import sys, types\nsys.modules["mindspore.ops._op_impl._custom_op"] = types.ModuleType("tbe")\n'
    )
    symbols = {name: name for name in find_dlsym_symbols()} | find_linked_symbols()
    kernels = {symbol.removesuffix("GetWorkspaceSize") for symbol in symbols if symbol.startswith("aclnn")}
    functions = [define_function(symbol, name) for symbol, name in symbols.items() if not symbol.startswith("aclnn")]
    compile_library(library_directory, "ascendcl", functions)
    compile_library(library_directory, "opapi", map(define_kernel, kernels))
    for name in EMPTY_LIBRARIES.split():
        compile_library(library_directory, name, [])


def get_environment(home, chip, mode, output_directory):
    """The environment of a process that runs in `mode` (O0, O1, GE or eager) on the libraries in `home`."""
    python_path = [home / "python", home / "opp/built-in/op_impl/ai_core/tbe", os.environ.get("PYTHONPATH", "")]
    environment = {
        "LD_LIBRARY_PATH": f"{home / 'lib64'}:{PLUGIN_DIRECTORY / 'ascend'}",
        "ASCEND_HOME_PATH": home,
        "ASCEND_OPP_PATH": home / "opp",
        "PYTHONPATH": os.pathsep.join(map(str, python_path)),
        "MS_DISABLE_KERNEL_BACKOFF": 1,
        "GLOG_v": 3,
        "MS_ALLOC_CONF": "enable_vmm:False",
        "CANN_SOC_NAME": SOC_NAMES[chip],
    }
    if mode == "eager":
        environment["CANN_CALL_LOG"] = output_directory / "calls.log"
        environment["MS_DEV_RUNTIME_CONF"] = "aclnn_cache_queue_length:0"
    elif mode != "GE":
        environment["MS_DEV_SAVE_GRAPHS"] = 1
        environment["MS_DEV_DUMP_IR_PASSES"] = "graph_build"
        environment["MS_DEV_SAVE_GRAPHS_PATH"] = output_directory / "ir"
    return os.environ | {name: str(value) for name, value in environment.items()}

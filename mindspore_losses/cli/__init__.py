"""The `mindspore-losses` command."""

import sys

import typer

from .bench import run_benchmarks
from .check import run_checks
from .run import run_program

app = typer.Typer(
    help="Benchmark the losses, check them on a device, or run a script with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("bench")(run_benchmarks)
app.command("check")(run_checks)
app.command("run")(run_program)


def main() -> None:
    # `run` bypasses the option parser, which would consume some of the program's arguments and exceptions.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            run_program(module, arguments, is_module=True)
        case ["run", script, *arguments] if not script.startswith("-"):
            run_program(script, arguments)
        case _:
            app(prog_name="mindspore-losses")

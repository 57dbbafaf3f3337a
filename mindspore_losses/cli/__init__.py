"""The `mindspore-losses` command."""

import sys

import typer

from .bench import bench
from .check import check
from .run import run

app = typer.Typer(
    help="Benchmark the losses, check them on a device, or run a script with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (bench, check, run):
    app.command()(command)


def main() -> None:
    # `run` bypasses the option parser, which would consume some of the program's arguments and exceptions.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            run(module, arguments, is_module=True)
        case ["run", script, *arguments] if not script.startswith("-"):
            run(script, arguments)
        case _:
            app(prog_name="mindspore-losses")

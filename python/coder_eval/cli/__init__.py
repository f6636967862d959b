"""The command line. Its modules import only typer at the top; the rest waits for the command that needs it."""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated, cast

import typer

from coder_eval import __version__
from coder_eval.environment import without_pydantic_plugins
from coder_eval.errors import BadInput

_MODULES = (
    "running",
    "compiling",
    "reporting",
    "grading",
    "auditing",
    "mining",
    "parsing",
    "harbor",
    "cache",
    "doctor",
)
"""In the order of the help."""


def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Learn whether a change made a coding agent better or worse."""
    # What has been imported so far lasts until the process ends, so the collector need never look at it.
    gc.freeze()
    gc.enable()
    if version:
        print(__version__)
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())
        raise typer.Exit


def _empty_app() -> typer.Typer:
    empty = typer.Typer(
        context_settings={"terminal_width": 110},
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    empty.callback(invoke_without_command=True)(root)
    return empty


def _commands_of(module: str) -> typer.Typer:
    commands: typer.Typer = import_module(f"coder_eval.cli.{module}").commands
    return commands


def whole_app() -> typer.Typer:
    app = _empty_app()
    for module in _MODULES:
        app.add_typer(_commands_of(module))
    return app


def _app_for(arguments: list[str]) -> typer.Typer:
    """Typer builds every command of an app before it runs one, so a named command gets an app to itself."""
    # These two come first because they import none of the others.
    for module in ("reporting", "compiling", *_MODULES):
        for command in _commands_of(module).registered_commands:
            assert command.callback
            name = command.name or command.callback.__name__
            if arguments[:1] == [name]:
                alone = _empty_app()
                alone.registered_commands.append(command)
                return alone
    return whole_app()


def _describe(error: Exception) -> str:
    """Python's own text for a file's error starts with a number that tells the user nothing."""
    if isinstance(error, OSError) and error.strerror and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main() -> None:
    # Text that the terminal cannot encode is escaped on stdout, as Python already does on stderr.
    stdout = cast(io.TextIOWrapper, sys.stdout)
    stdout.reconfigure(errors="backslashreplace")
    # Importing makes many objects and little garbage, so the collector runs less often.
    gc.set_threshold(20_000, 20, 50)
    without_pydantic_plugins()
    gc.disable()  # Until `root` is called.
    try:
        _app_for(sys.argv[1:])(prog_name="coder-eval")
    except (BadInput, OSError) as error:
        print(f"error: {_describe(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; a run's finished trials are saved, and --resume finishes the run", file=sys.stderr)
        sys.exit(1)
    finally:
        # The collection at exit skips frozen objects.
        gc.freeze()

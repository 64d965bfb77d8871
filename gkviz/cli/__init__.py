"""The command line. Each command is a module, listed in `COMMANDS`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from gkviz.cli import diff, lab, report, show, summary
from gkviz.errors import GkvizError
from gkviz.ir.printer import printable

# A command has SUMMARY, DESCRIPTION, EXAMPLES, add_arguments(parser) and run(options) -> status.
COMMANDS = {"lab": lab, "show": show, "summary": summary, "report": report, "diff": diff}

# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {_one_line(message)}. See {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be in a script that it lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except OSError as error:
        if error.filename is None:  # such as a full disk behind `>`
            _discard_output()
        return _fail(str(error))
    except MemoryError:
        return _fail("there is not enough memory for this model.")
    except GkvizError as error:
        return _fail(str(error))


def _run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    options, extra = parser.parse_known_args(argv)
    if "passed_on" in options:
        options.passed_on = extra
    elif extra:
        options.parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    return int(COMMANDS[options.command].run(options))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gkviz",
        description="Explore tensor programs.",
        epilog="gkviz COMMAND --help gives a command's options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"gkviz {version('gkviz')}")
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        own = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=command.DESCRIPTION,
            epilog="\n  ".join(["examples:", *command.EXAMPLES]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        own.set_defaults(parser=own)
        command.add_arguments(own)
    return parser


def _fail(message: str) -> int:
    print(f"gkviz: {_one_line(message)}", file=sys.stderr)
    return 1


def _one_line(message: str) -> str:
    return printable(" ".join(line.strip() for line in message.splitlines()))


def _discard_output() -> None:
    """Python flushes the output once more as it exits, which would fail again, aloud."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

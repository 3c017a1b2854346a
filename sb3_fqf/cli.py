"""The ``sb3-fqf`` command: RL Zoo's commands, with this package's algorithms."""

import argparse
import sys
import traceback

from sb3_fqf import __version__
from sb3_fqf.zoo.commands import COMMANDS, run


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="sb3-fqf",
        description="Train, watch, plot and share FQF, IQN and C51 agents with RL Zoo.",
        epilog="commands:\n" + "\n".join(f"  {name:16}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="command", help="one of those below")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see `sb3-fqf COMMAND --help`").required = False
    args = parser.parse_args(argv)
    try:
        run(args.command, args.flags)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if "--traceback" in args.flags:
            traceback.print_exc()
        # These types carry a message that stands alone.
        is_plain = isinstance(error, (ValueError, AssertionError, OSError, ImportError)) and str(error)
        cause = error if is_plain else f"{type(error).__name__}: {error} (--traceback shows where)"
        print(f"sb3-fqf {args.command}: error: {cause}", file=sys.stderr)
        return 1
    return 0

"""The `all` command: words in, calls out. Heavy packages are imported by the command that needs them."""

from all.cli.entry import main

__all__ = ["main"]

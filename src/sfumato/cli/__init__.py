"""The `sfumato` command. Nothing outside this package prints."""

from sfumato.cli.app import main

__all__ = ["main"]

"""The command line: the only package that knows Hydra. Only a job imports torch."""

from trp_lightning.cli.command import main

__all__ = ["main"]

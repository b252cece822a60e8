"""The experiments of the TRP paper. ``docs/paper.md`` gives their commands and results."""

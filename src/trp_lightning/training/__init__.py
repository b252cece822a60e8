"""Training real networks on images."""

from trp_lightning.training.export import load_network

__all__ = ["load_network"]

"""Hydra configs, installed as ``trp_lightning.conf``."""

"""Accuracy under a device's limit, and the front of both, beside Optuna's samplers and BoTorch."""

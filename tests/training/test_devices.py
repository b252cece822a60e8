import pytest
import torch

from trp_lightning.training.devices import visible_alone


@pytest.mark.parametrize(("device", "expected"), [("cuda:0", "4"), ("cuda:1", "6"), ("cpu", "")])
def test_worker_environment_narrows_hip_visible_devices(device, expected, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "4, 6")
    assert visible_alone(torch.device(device))["HIP_VISIBLE_DEVICES"] == expected

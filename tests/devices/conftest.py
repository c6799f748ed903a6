from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from all.core import devices
from tests.devices.simulated import simulated


@pytest.fixture
def accelerator(monkeypatch):
    with simulated(monkeypatch) as accelerator:
        yield accelerator


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs of 8 GB, as far as the functions of `torch.cuda` that ask the driver can tell. They hold no tensor."""
    machine = SimpleNamespace(current=0, capabilities=[(8, 6), (8, 6)], built=["sm_75", "sm_80", "sm_90"])
    generators = torch.Generator(), torch.Generator()

    @contextmanager
    def device(chosen):
        before, machine.current = machine.current, getattr(chosen, "index", chosen)
        try:
            yield
        finally:
            machine.current = before

    answers = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "init": lambda: None,
        "device_count": lambda: len(machine.capabilities),
        "current_device": lambda: machine.current,
        "device": device,
        "default_generators": generators,
        "get_arch_list": lambda: machine.built,
        "get_device_capability": lambda index: machine.capabilities[index],
        "get_device_name": lambda index: f"card {index}",
        "get_device_properties": lambda device: SimpleNamespace(total_memory=8 << 30, uuid=str(device)),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    # torch's own functions for generators then work on these.
    for name, answer in {"_lazy_init": lambda: None, "_lazy_call": lambda call, **_: call(), **answers}.items():
        if hasattr(torch.cuda.random, name):
            monkeypatch.setattr(torch.cuda.random, name, answer)
    monkeypatch.setattr(devices, "_slot", devices.GpuSlot())
    return machine

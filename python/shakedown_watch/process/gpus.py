"""A GPU by the names that NVML and the report use."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any

import torch


def describe(index: int) -> dict[str, Any]:
    """It asks the driver, because PyTorch 2.4 gives neither the UUID nor the PCI address."""
    driver = ctypes.CDLL("libcuda.so.1")
    identifier, pci = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
    if driver.cuDeviceGetUuid(identifier, index) or driver.cuDeviceGetPCIBusId(pci, 32, index):
        raise RuntimeError(f"the driver does not describe GPU {index}")
    properties = torch.cuda.get_device_properties(index)
    return {
        "device": f"GPU-{uuid.UUID(bytes=identifier.raw)}",
        "pci": pci.value.decode().lower(),
        "index": index,
        "model": properties.name,
        "architecture": f"{properties.major}.{properties.minor}",
        "memory_bytes": properties.total_memory,
    }

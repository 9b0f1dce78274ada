"""Reads a job's tensors. On a GPU it only enqueues work, and the results are fetched later."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from typing import Any, Iterator

import torch

FINITE, INFINITE, NAN = range(3)
SAMPLE = 1 << 16  # A tensor of up to so many elements is always read whole.
MOST_TENSORS = 8  # Of one call's arguments or results.


def local(value: Any) -> Any:
    """The tensor that this rank holds, or None if reading it could fail or be recorded."""
    value = getattr(value, "_local_tensor", value) if isinstance(value, torch.Tensor) else None
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    plain = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    if not plain or not (value.is_cuda or value.is_cpu) or is_being_traced():
        return None
    # FSDP frees the memory of tensors that keep their shapes.
    return value if value.numel() and value.untyped_storage().nbytes() else None


def is_being_traced() -> bool:
    return (
        torch._C._get_tracing_state() is not None
        or torch._C._functorch.peek_interpreter_stack() is not None
        or Capture.open > 0
    )


class Capture:
    open = 0  # CUDA graphs that are being captured.


def floats_in(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The tensors in arguments or results, each with its index or key."""
    if isinstance(value, torch.Tensor):
        tensor = local(value)
        if tensor is not None and tensor.is_floating_point() and tensor.element_size() > 1:
            yield name, tensor
    elif depth < 3 and isinstance(value, (dict, list, tuple)):
        items = dict.items(value) if isinstance(value, dict) else enumerate(value)
        for _, (key, item) in zip(range(MOST_TENSORS), items):
            yield from floats_in(item, f"{name}[{key!r}]", depth + 1)


def in_memory_order(tensor: Any) -> Any:
    """As one row, or None if its elements leave gaps."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.view(-1) if tensor.is_contiguous() else None


@functools.lru_cache(maxsize=1024)
def sample_stride(rows: int, columns: int) -> int:
    """A NaN in a product spoils a whole row or column, and this stride meets every one of them."""
    stride = min(rows, columns) if min(rows, columns) > 1 else rows * columns // SAMPLE
    while math.gcd(stride, columns) != 1:
        stride -= 1
    return stride


def unrecorded(function: Any) -> Any:
    """The job's own modes, such as a counter of operations, must not see ours."""

    @functools.wraps(function)
    def hidden(*arguments: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return function(*arguments)

    return hidden


@unrecorded
def probe(tensor: Any, whole: bool) -> Any:
    """FINITE, INFINITE or NAN. On a GPU, a number that is one of them."""
    tensor = tensor.detach()
    if not whole and tensor.numel() > SAMPLE and (row := in_memory_order(tensor)) is not None:
        tensor = row[:: sample_stride(tensor.shape[0], tensor.numel() // tensor.shape[0])]
    if tensor.is_cuda:
        return torch.linalg.vector_norm(tensor, math.inf)
    if math.isfinite(tensor.sum().item()):
        return FINITE
    return NAN if tensor.isnan().any() else INFINITE if tensor.isinf().any() else FINITE


def state_of(probed: float) -> int:
    if isinstance(probed, int):
        return probed
    return NAN if math.isnan(probed) else INFINITE if math.isinf(probed) else FINITE


@unrecorded
def digest(tensor: Any) -> Any:
    """The sum of its 32-bit words, which any wrong bit changes. On a GPU, a tensor."""
    if tensor is None:
        return 0
    tensor = tensor.detach()
    row = in_memory_order(tensor)
    data = (tensor.contiguous().view(-1) if row is None else row).view(torch.uint8)
    whole = data.numel() // 4 * 4
    if data.storage_offset() % 4 or whole == 0:
        data = torch.cat([data, data.new_zeros(4 - data.numel() % 4)])
        whole = data.numel() // 4 * 4
    total = data[:whole].view(torch.int32).sum(dtype=torch.int32)
    if whole < data.numel():
        total += data[whole:].sum(dtype=torch.int32)
    return total if tensor.is_cuda else total.item()


def type_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def describe(name: str, tensor: Any) -> dict[str, Any]:
    return {
        "name": name,
        "type": type_of(tensor),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "offset": tensor.data_ptr() % 256,
    }


class Fetch:
    """Brings the GPU's numbers in some lists to the host, and puts them in their places."""

    @unrecorded
    def __init__(self, lists: list[list[Any]]) -> None:
        self.places: dict[Any, list[tuple[list[Any], int]]] = defaultdict(list)
        for values in lists:
            for index, value in enumerate(values):
                if isinstance(value, torch.Tensor):
                    self.places[value.device, value.dtype].append((values, index))
        self.copies = []
        for (device, _), places in self.places.items():
            stacked = torch.stack([values[index] for values, index in places])
            copy = stacked.to("cpu", non_blocking=True)
            self.copies.append((copy, torch.cuda.current_stream(device).record_event()))

    def is_done(self) -> bool:
        return all(event.query() for _, event in self.copies)

    @unrecorded
    def fill_in(self) -> None:
        for places, (copy, _) in zip(self.places.values(), self.copies):
            for (values, index), number in zip(places, copy.tolist()):
                values[index] = number

"""Lets a model and its workload be compared closely: without chance, and all in 64 bits."""

import contextlib
from unittest import mock

import torch
import torch.nn.functional as F
from shakedown_import.trace.calls import replaced


def keep_all(x, p=0.5, training=True, inplace=False):
    """It drops nothing but scales as dropout does, so that a wrong or missing `p` shows."""
    return x / (1 - p) if training else x


def attend(queries, keys, values, attn_mask=None, dropout_p=0, is_causal=False, **options):
    keys, values = (x.repeat_interleave(queries.shape[1] // x.shape[1], 1) for x in (keys, values))
    scores = queries @ keys.mT * (options.get("scale") or queries.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return keep_all(scores.softmax(-1), dropout_p) @ values


def multiply_groups(rows, weights, offs, **options):
    groups = rows.tensor_split(offs[:-1].tolist())
    return torch.cat([one @ weight for one, weight in zip(groups, weights, strict=True)])


def widened(dtype):
    return torch.float64 if dtype == torch.float32 else dtype


class Fixed(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = replaced((args, kwargs or {}), torch.dtype, widened)
        name = function.__name__
        if name == "float":
            return args[0].double()
        if name == "bernoulli_":
            return args[0].fill_(1)
        result = (multiply_groups if name == "_grouped_mm" else function)(*args, **kwargs)
        return result.fill_(0.999) if name == "rand" else result


@contextlib.contextmanager
def fixed():
    """A mode does not see the calls within nn.MultiheadAttention, so two functions are replaced."""
    changes = {"dropout": keep_all, "scaled_dot_product_attention": attend}
    with mock.patch.multiple(F, create=True, **changes), Fixed():
        yield

"""A GPU for the tests: the real one if there is one, and otherwise the CPU in disguise.

The disguise takes every branch that the code has for CUDA, refuses to mix the two devices' tensors as CUDA
does, and counts the operations that would make the host wait. It cannot show faults in CUDA's own kernels.
"""

import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harken.kernels import transducer_lattice

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
T = torch.Tensor

_READS = {T.item, T.tolist, T.__bool__, T.__int__, T.__float__, T.__index__}
_OF_UNKNOWN_SIZE = {T.nonzero, torch.nonzero, T.masked_select, T.unique, torch.nn.functional.ctc_loss}
_INDEXING = {T.__getitem__, T.__setitem__}
_MAY_MIX = {T.copy_, T.view_as, T.expand_as, T.data.__set__, torch._has_compatible_shallow_copy_type}


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, T)]


def _is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(values, on_gpu):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(values):
            tensor.untyped_storage().on_gpu = on_gpu
    return values


class _Spreading(TorchDispatchMode):
    """What is made from a tensor on the GPU is there too, in the backward pass as well."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if (kwargs or {}).get("device") == CUDA:  # Within one of torch's own Python functions.
            return _placed(function(*args, **kwargs | {"device": CPU}), True)
        results = function(*args, **(kwargs or {}))
        if function is not torch.ops.aten.copy_.default and any(map(_is_on_gpu, _tensors(args, kwargs))):
            _placed(results, True)
        return results


class _Disguise(TorchFunctionMode):
    waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (T.to, T.cpu, T.cuda):
            return self._moved(function, *args, **kwargs)
        if function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        if function in (T.backward, torch.autograd.grad):
            with self:  # Our own backward passes are held to the same rules.
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            self.waits += function is torch.tensor
            return _placed(function(*args, **kwargs | {"device": CPU}), True)
        tensors = _tensors(args, kwargs)
        if not any(map(_is_on_gpu, tensors)):
            return function(*args, **kwargs)

        from_host = [each for each in tensors if not _is_on_gpu(each) and each.ndim]
        if function in _INDEXING:
            assert _is_on_gpu(args[0]), "a tensor on the CPU is indexed with one on the GPU"
            assert all(_is_on_gpu(each) or not each.ndim for each in _tensors(args[2:]))
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            self.waits += bool(from_host) or any(
                isinstance(each, list)
                or (isinstance(each, T) and (each.dtype == torch.bool or not each.ndim))
                for each in index
            )
        else:
            assert not from_host or function in _MAY_MIX, f"{function} is given tensors on two devices"
        assert function not in (T.numpy, T.__array__), "a tensor on the GPU is read as an array"
        is_repeated = function is T.repeat_interleave and len(tensors) > 1
        self.waits += (
            function in _READS or function in _OF_UNKNOWN_SIZE or function is T.new_tensor or is_repeated
        )
        results = function(*args, **kwargs)
        return results if function in _MAY_MIX else _placed(results, True)

    def _moved(self, function, tensor, *args, **kwargs):
        if function is not T.to:
            device, dtype = CPU if function is T.cpu else CUDA, None
        elif args and isinstance(args[0], T):
            device, dtype = CUDA if _is_on_gpu(args[0]) else CPU, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is None or (device.type == "cuda") == _is_on_gpu(tensor):
            return tensor.to(dtype or tensor.dtype)
        self.waits += 1
        moved = _placed(tensor.to(dtype or tensor.dtype, copy=True), device.type == "cuda")
        if moved.requires_grad:
            moved.register_hook(lambda gradient: _placed(gradient.clone(), device.type != "cuda"))
        return moved


class _Real:
    """CUDA warns of each wait when asked to."""

    @property
    def waits(self):
        return sum("synchronizing" in str(each.message) for each in self._caught)

    @contextmanager
    def listening(self):
        with warnings.catch_warnings(record=True) as self._caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield self
            finally:
                torch.cuda.set_sync_debug_mode("default")


@contextmanager
def a_gpu():
    """Within this, the device "cuda" works. What it gives has the number of `waits` so far."""
    with _cuda_or_fake_cuda() as gpu:
        yield gpu
    triton_errors = [*transducer_lattice._triton_errors.values()]
    transducer_lattice._triton_errors.clear()
    assert not triton_errors, "the CPU fallback has hidden a failure of the Triton kernel"


@contextmanager
def _cuda_or_fake_cuda():
    if torch.cuda.is_available():
        with _Real().listening() as real:
            yield real
        return
    from harken.kernels import transducer_lattice_gpu

    autocast, enabled, launch = (
        torch.autocast,
        torch.is_autocast_enabled,
        transducer_lattice_gpu._sum_paths.run,
    )

    def interpreted(*args, **kwargs):
        with pytest.MonkeyPatch.context() as undisguised, torch._C.DisableTorchFunction():
            assert all(map(_is_on_gpu, _tensors(args)))
            undisguised.setattr(T, "device", torch._C.TensorBase.device)
            launch(*args, **kwargs)

    def device_of(tensor):
        with torch._C.DisableTorchFunction():
            return CUDA if _is_on_gpu(tensor) else torch._C.TensorBase.device.__get__(tensor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(T, "device", property(device_of))
        patch.setattr(T, "is_cuda", property(_is_on_gpu))
        patch.setattr(T, "is_cpu", property(lambda tensor: device_of(tensor) == CPU))
        patch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
        patch.setattr(torch, "is_autocast_enabled", lambda _=None: enabled("cpu"))
        patch.setattr(torch, "get_autocast_dtype", lambda _: torch.bfloat16)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)  # It has no CPU kernels.
        patch.setattr(transducer_lattice_gpu._sum_paths, "run", interpreted)
        for name, stand_in in {
            "device_count": lambda: 1,
            "is_bf16_supported": lambda **_: True,
            "get_device_properties": lambda _: SimpleNamespace(total_memory=2**34),
            "get_rng_state": lambda _: torch.get_rng_state(),
            "set_rng_state": lambda state, _: torch.set_rng_state(state),
            "device_of": lambda _: nullcontext(),
            "_lazy_init": lambda: None,
        }.items():
            patch.setattr(torch.cuda, name, stand_in)
        with _Spreading(), _Disguise() as disguise:
            yield disguise

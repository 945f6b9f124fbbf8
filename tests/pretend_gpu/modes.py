"""Making torch treat tagged tensors as it treats CUDA's."""

import threading
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.pretend_gpu.ledger import is_on_gpu, storage_of

GPU = torch.device("cuda", 0)
_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"}
_CROSS_DEVICES = {"copy_", "_foreach_copy_", "set_", "_has_compatible_shallow_copy_type", "is_same_size"}
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2"}
_SORT_BYTES = 16  # CUDA's radix sort also holds the first indices, and a second set of indices and keys.


class _Destination(threading.local):
    """Where the running call has been told to put its result, if anywhere."""

    is_gpu = None
    is_in_gpu_backward = False

    @contextmanager
    def set(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


_destination = _Destination()


def tensors_in(value):
    """In a nest of sequences, dictionaries and dataclasses."""
    if isinstance(value, torch.Tensor):
        return [value]
    if hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


class Operations(TorchDispatchMode):
    """A result is on the device if an input is."""

    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            name, inputs = operation.overloadpacket.__name__, tensors_in((args, kwargs))
            has_gpu_input = any(map(is_on_gpu, inputs))
            is_blank_gradient = name == "zeros" and _destination.is_in_gpu_backward  # Autograd knows no tags.
            goes_to_gpu = has_gpu_input or is_blank_gradient if _destination.is_gpu is None else _destination.is_gpu
            if has_gpu_input and (fault := self._fault(name, args, inputs)):
                self._ledger.note(f"{name} {fault}")
            if goes_to_gpu and kwargs.get("generator") is not None:
                self._ledger.note(f"{name} takes a CPU generator")
            result = operation(*args, **kwargs)
            if goes_to_gpu:
                given = {id(storage_of(tensor)) for tensor in inputs}
                for tensor in tensors_in(result):
                    if id(storage_of(tensor)) not in given:
                        self._ledger.admit(tensor)
            if has_gpu_input and name == "sort" and inputs[0].dim() == 1:
                self._ledger.admit(torch.empty(len(inputs[0]), _SORT_BYTES + inputs[0].itemsize, dtype=torch.uint8))
            return result

    def _fault(self, name, args, inputs):
        if self._ledger.is_recording and name in _WAITS:
            return "waits in a recording"
        if name in _CROSS_DEVICES:
            return None
        if (name in _INDEXING or name.endswith("_")) and not is_on_gpu(inputs[0]):
            return "has a CPU tensor first"
        if name in _INDEXING:  # Indices may come from the CPU, but values may not.
            inputs = tensors_in(args[2:])
        on_cpu = [tensor for tensor in inputs if not is_on_gpu(tensor) and tensor.device.type == "cpu"]
        takes_scalars = name not in ("cat", "stack")
        return "mixes devices" if any(tensor.dim() or not takes_scalars for tensor in on_cpu) else None


class Calls(TorchFunctionMode):
    """Answers for `.device`, and carries out `.to()` and `device=` on the CPU."""

    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in _PROPERTIES and is_on_gpu(args[0]):
            return _PROPERTIES[function.__self__.__name__]
        if name in ("numpy", "__array__") and is_on_gpu(args[0]):
            self._ledger.note("numpy reads the device")
        if name in ("to", "cpu", "cuda", "type_as") and isinstance(args[0], torch.Tensor):
            return self._moved(args[0], [name] if name in ("cpu", "cuda") else args[1:], kwargs)
        if name in ("backward", "grad") and is_on_gpu(tensors_in(args)[0]):
            with _destination.set(is_in_gpu_backward=True):
                return function(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device") or (GPU if name == "new_tensor" and is_on_gpu(args[0]) else None)
        if device is None or name in ("_parse_to", "device") or torch.device(device).type == "meta":
            return function(*args, **kwargs)
        to_gpu = torch.device(device).type == "cuda"
        if to_gpu and self._ledger.is_recording and name in ("tensor", "new_tensor", "as_tensor"):
            self._ledger.note("an upload in a recording")
        with _destination.set(is_gpu=to_gpu):
            result = function(*args, **kwargs | {"device": "cpu"})
            result = result.clone() if name in ("as_tensor", "asarray") else result
        return self._ledger.admit(result) if to_gpu and isinstance(result, torch.Tensor) else result

    def _moved(self, tensor, targets, options):
        device, dtype, copy = options.pop("device", None), options.pop("dtype", None), options.pop("copy", False)
        for target in targets:
            if isinstance(target, torch.Tensor):
                device, dtype = GPU if is_on_gpu(target) else target.device, target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif target is not None and not isinstance(target, bool):
                device = target
        if device is not None and torch.device(device).type == "meta":
            return tensor.to(device, dtype)
        to_gpu = is_on_gpu(tensor) if device is None else torch.device(device).type == "cuda"
        crosses = to_gpu != is_on_gpu(tensor)
        if crosses and self._ledger.is_recording:
            self._ledger.note("a transfer in a recording")
        with _destination.set(is_gpu=to_gpu):
            return tensor.to(dtype or tensor.dtype, copy=copy or crosses, **options)

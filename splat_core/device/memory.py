"""How much of a GPU's memory there is, and what to do when it runs out."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")
# Only torch's own allocator raises a class of its own. The last two are how cuFFT and cuDNN put it.
_OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC\w*_FAILED|CUFFT_INTERNAL_ERROR|unable to find an engine")


def available_bytes(device: torch.device) -> int:
    """What torch holds there already, and what it can still get."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device.index or 0)
    return int(min(free + torch.cuda.memory_reserved(device), allowed))


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def unless_memory_runs_out() -> Iterator[None]:
    """The code after the block then goes on, once the traceback has let go of the block's tensors."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise


def until_it_fits(work: Callable[[], Result], make_room: Callable[[], None]) -> Result:
    """`work` must be safe to repeat. `make_room` raises once it has nothing left to give up."""
    while True:
        with unless_memory_runs_out():
            return work()
        release_memory()
        make_room()


def on_cpu_if_need_be(work: Callable[[torch.device], Result], device: torch.device, what: str) -> Result:
    """For work that has nothing to give up but speed."""
    if device.type != "cpu":
        with unless_memory_runs_out():
            return work(device)
        release_memory()
        print(f"The GPU ran out of memory, so the CPU takes over {what}.", flush=True)
    return work(torch.device("cpu"))

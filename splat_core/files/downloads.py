"""Getting weights from Hugging Face."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splat_core.errors import UserError


@contextmanager
def downloading(what: str, repository: str, notice: str, way_out: str) -> Iterator[None]:
    """Says what is about to be fetched, with a `notice` of its size or terms, and explains a failure."""
    source = f"{what} from https://huggingface.co/{repository}"
    print(f"Downloading {source}. {notice}", flush=True)
    try:
        yield
    except Exception as error:  # The hub, its HTTP client and its storage backend share no base class.
        raise UserError(f"Cannot download {source} ({error}). {way_out}") from error


def hub_file(repository: str, file: str, notice: str, way_out: str) -> Path:
    """From the hub's cache with no request, or else downloaded into it."""
    import huggingface_hub  # Listing nerfstudio's methods should not pay for this.

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    with downloading(file, repository, notice, way_out):
        return Path(huggingface_hub.hf_hub_download(repository, file))

"""Fetching a download: whole and checked, or not at all."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from .downloads import Download, Pin
from .files import read_weights
from .onnx.reading import read_graph

CHUNK = 2**17  # bytes
PATIENCE = 30  # seconds without a byte
CANCEL_WITHIN = 0.2  # seconds
STAGING = ".download-"
ABANDONED_AFTER = 600  # seconds. A staging folder that changed since may be another ComfyUI's


class _NotDelivered(Exception):
    """The file did not arrive. The message says why."""


def _chunks(address: str) -> Generator[bytes, None, None]:
    import requests

    cause = "its server cannot be reached"
    try:
        with requests.get(address, headers={"Accept-Encoding": "identity"}, stream=True, timeout=PATIENCE) as response:
            if not response.ok:
                raise _NotDelivered(f"its server, or a proxy, answered {response.status_code} {response.reason}")
            cause = f"the connection was cut, or stalled for {PATIENCE:g} s"
            yield from response.iter_content(CHUNK)
    except requests.RequestException as error:
        raise _NotDelivered(f"{cause} ({type(error).__name__})") from error


def _without_blocking(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """`chunks`, with empty ones while it waits. A socket's read cannot be interrupted, so another thread does it."""
    reader = ThreadPoolExecutor(1)
    try:
        while True:
            reading = reader.submit(next, chunks, None)
            while not wait([reading], CANCEL_WITHIN).done:
                yield b""
            if (chunk := reading.result()) is None:
                return
            yield chunk
    finally:
        reader.submit(chunks.close)
        reader.shutdown(wait=False)


def _is_readable(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            return isinstance(json.loads(path.read_bytes()), dict)
        return bool(read_graph(path).outputs if path.suffix == ".onnx" else read_weights(path))
    except Exception:
        # Each reader has errors of its own for a damaged file.
        return False


def _save(address: str, pin: Pin, path: Path, count: Callable[[int], None]) -> None:
    digest, start = hashlib.sha256(), b""
    with path.open("wb") as output, closing(_without_blocking(_chunks(address))) as chunks:
        for chunk in chunks:
            start = start or chunk
            digest.update(chunk)
            count(output.write(chunk))
            if pin.size and output.tell() > pin.size:
                break
    if digest.hexdigest() == pin.sha256 if pin.sha256 else _is_readable(path):
        return
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise _NotDelivered("a web page came in its place, as from a proxy or a network's login")
    raise _NotDelivered("what came is cut short, or is not the file that was expected")


def _remove_abandoned(folder: Path) -> None:
    """What a ComfyUI left behind that was closed in the middle of a download."""
    for scratch in folder.glob(f"{STAGING}*"):
        if all(time.time() - path.stat().st_mtime > ABANDONED_AFTER for path in (scratch, *scratch.rglob("*"))):
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder. What is written there moves into `folder` at the end, or is deleted after an error."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder)
    try:
        with TemporaryDirectory(dir=folder, prefix=STAGING) as scratch:
            yield Path(scratch)
            for file in [path for path in Path(scratch).rglob("*") if path.is_file()]:
                target = folder / file.relative_to(scratch)
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only if it is still empty


def fetch(download: Download, folder: Path, progress: Callable[[int], None]) -> None:
    """Puts the files that `folder` lacks there: all of them, or none. `progress` is told the bytes so far, and may raise to cancel."""
    done, name = 0, f"The download of {download.repository} ({download.megabytes:g} MB)"

    def count(size: int) -> None:
        nonlocal done
        done += size
        progress(done)

    try:
        with staging(folder) as scratch:
            for file, pin in download.files.items():
                if not (folder / download.place(file)).exists():
                    (part := scratch / download.place(file)).parent.mkdir(exist_ok=True)
                    _save(download.address(file), pin, part, count)
    except _NotDelivered as error:
        raise ValueError(
            f"{name} failed: {error}. Check the connection and queue again, or {download.by_hand(folder)}"
        ) from error
    except OSError as error:
        raise ValueError(
            f"{name} cannot be saved in {folder}: {error.strerror}. Make room there and let ComfyUI write, or name another "
            "folder in extra_model_paths.yaml, with is_default. Then queue again."
        ) from error

"""Downloads, from a server on this machine."""

import hashlib
import importlib
import os
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import comfy.model_management as management
import comfy.utils
import folder_paths
import pytest
import torch
from safetensors.torch import load_file, save

import kit
from comfyui_figd.host.models import library
from comfyui_figd.host.vae import decoders, tiny_library
from comfyui_figd.networks import fetching
from comfyui_figd.networks.downloads import NETWORKS, Download, Pin
from comfyui_figd.networks.tiny import families as tiny_files
from tools.inprocess import call
from tools.models import seeded

LABEL = next(label for label in NETWORKS if "DINOv2" in label)
ADVICE = r"(http://\S+) as (.+?)(?:, and |$)"
PAGE = b"<!DOCTYPE html><html><body>Please sign in to use this network.</body></html>"
WITH_DOWNLOADS = [family for family in tiny_files.FAMILIES if family.download]
POCKET = kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors"


@pytest.fixture
def hub(monkeypatch):
    kit.install_networks()

    class Hub(BaseHTTPRequestHandler):
        files = {"preprocessor_config.json": b'{"do_resize": true}'} | {
            file.name: file.read_bytes() for file in (kit.MODELS / "vit").iterdir()
        }
        fault, asked, ended = None, [], threading.Event()

        def do_GET(self):
            self.asked.append(self.path)
            if (body := self.files.get(self.path.rpartition("/")[2])) is None:
                return self.send_error(404)
            fault = self.fault if len(body) > 10_000 else None
            if fault == "refusal":
                return self.send_error(407)
            body = PAGE if fault == "page" else body
            self.send_response(200)
            if fault != "cut, with no length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault in ("cut", "cut, with no length", "stall") else body)
            if fault == "stall":
                self.ended.wait(60)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Hub.address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", Hub.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        pins = {name: Pin(len(Hub.files[name]), hashlib.sha256(Hub.files[name]).hexdigest()) for name in NETWORKS[LABEL].files}
        monkeypatch.setitem(NETWORKS, LABEL, NETWORKS[LABEL]._replace(files=pins))
        yield Hub
        Hub.ended.set()
        server.shutdown()


@pytest.fixture
def folder(hub, tmp_path, monkeypatch):
    """An empty folder for every kind of download. Its name has spaces, as many on Windows do."""
    for kind in ("figd", "vae_approx"):
        monkeypatch.setitem(folder_paths.folder_names_and_paths, kind, ([str(tmp_path / "my models")], set()))
    (tmp_path / "my models").mkdir()
    return tmp_path / "my models"


@pytest.mark.parametrize("pinned", [True, False], ids=["hashed", "not hashed"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    {
        "cut": "the connection was cut",
        "cut, with no length": "cut short",
        "stall": "stalled for 0.3 s",
        "page": "a web page came in its place",
        "refusal": "answered 407",
    }.items(),
)
def test_a_failed_download_names_its_cause_and_leaves_nothing_and_the_next_try_works(
    fault, cause, pinned, hub, folder, monkeypatch
):
    if not pinned:
        monkeypatch.setitem(NETWORKS, LABEL, NETWORKS[LABEL]._replace(files=dict.fromkeys(NETWORKS[LABEL].files, Pin())))
    hub.fault = fault
    with monkeypatch.context() as patch:
        patch.setattr(fetching, "PATIENCE", 0.3 if fault == "stall" else 30)
        with pytest.raises(ValueError, match=rf"The download of facebook/dinov2-small \(88 MB\) failed: .*{cause}"):
            call("FIGD_LoadNetwork", name=LABEL)
    assert not list(folder.iterdir())
    hub.fault = None
    assert call("FIGD_LoadNetwork", name=LABEL)[0].part("embedding").side == 64
    assert all(f"/resolve/{NETWORKS[LABEL].revision}/" in path for path in hub.asked)
    hub.asked.clear()
    call("FIGD_LoadNetwork", name=LABEL)
    assert not hub.asked


def test_a_download_shows_its_progress_and_can_be_cancelled(hub, folder, monkeypatch):
    monkeypatch.setitem(NETWORKS, LABEL, NETWORKS[LABEL]._replace(megabytes=len(hub.files["model.safetensors"]) / 1e6))
    shown = []

    def show(value, total, *_, **__):
        shown.append(value / total)
        management.interrupt_current_processing(value > total / 2)

    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", show)
    # Newer hosts leave out updates that come quickly.
    monkeypatch.setattr(comfy.utils, "PROGRESS_THROTTLE_MIN_INTERVAL", 0, raising=False)
    with pytest.raises(management.InterruptProcessingException):
        call("FIGD_LoadNetwork", name=LABEL)
    assert len(shown) > 1 and shown == sorted(shown) and shown[-1] < 1 and not list(folder.iterdir())


def test_a_stalled_download_can_be_cancelled(hub, folder):
    def cancel_when_nothing_comes(done):
        management.interrupt_current_processing(done in seen and done > 10_000)
        management.throw_exception_if_processing_interrupted()
        seen.append(done)

    hub.fault, seen = "stall", []
    with pytest.raises(management.InterruptProcessingException):
        fetching.fetch(NETWORKS[LABEL], folder, cancel_when_nothing_comes)
    assert not list(folder.iterdir())


def test_with_no_network_not_even_the_folder_is_left(hub, folder, monkeypatch):
    folder.rmdir()
    # A port that is ours, and does not listen.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ValueError, match="its server cannot be reached.*Check the connection"):
            call("FIGD_LoadNetwork", name=LABEL)
    assert not folder.exists()


def test_a_full_disk_is_named_and_another_default_folder_mends_it(hub, folder, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(hub.files["model.safetensors"]) // 2, limits[1]))
    try:
        with pytest.raises(ValueError, match="cannot be saved in .*my models: File too large.*is_default"):
            call("FIGD_LoadNetwork", name=LABEL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (tmp_path / "paths.yaml").write_text(f"other:\n  is_default: true\n  figd: {tmp_path / 'other'}\n")
    importlib.import_module("utils.extra_config").load_extra_path_config(str(tmp_path / "paths.yaml"))
    call("FIGD_LoadNetwork", name=LABEL)
    assert not list(folder.iterdir()) and (tmp_path / "other" / "dinov2-small").is_dir()


def test_what_a_closed_comfyui_left_half_done_is_not_the_model_and_is_cleared(hub, folder):
    (left := folder / ".download-left").mkdir()
    (left / "taesd.safetensors").write_bytes(b"half")
    assert tiny_library.locate(tiny_files.FAMILIES[0], "decoder") is None
    for path in (left / "taesd.safetensors", left):
        os.utime(path, (0, time.time() - 3600))
    call("FIGD_LoadNetwork", name=LABEL)
    assert [path.name for path in folder.iterdir()] == ["dinov2-small"]


@pytest.mark.parametrize("name", ["glintr100.onnx", "config.json", "model.safetensors"])
@pytest.mark.parametrize(("body", "cause"), [(PAGE, "a web page came"), (b"", "cut short")], ids=["a page", "nothing"])
def test_a_page_or_an_empty_answer_is_no_file_of_any_format(name, body, cause, hub, folder):
    hub.files = {name: body}
    with pytest.raises(ValueError, match=cause):
        fetching.fetch(Download("a/b", "main", {name: Pin()}, "", 1), folder, lambda done: None)


def test_an_identity_network_with_no_hash_is_kept_if_it_can_be_read(hub, folder):
    hub.files = {"glintr100.onnx": (kit.MODELS / "identity.onnx").read_bytes()}
    assert call("FIGD_LoadNetwork", name="download: AuraFace (face ID; 261 MB, Apache-2.0)")[0]
    assert [path.name for path in folder.iterdir()] == ["auraface-v1.onnx"]


def test_a_file_with_another_hash_is_thrown_away(hub, folder, monkeypatch):
    hub.files = {"file.pth": b"something else"}
    expected = hashlib.sha256(b"something").hexdigest()
    monkeypatch.setitem(
        NETWORKS, "download: hashed", Download("a/b", "main", {"file.pth": Pin(sha256=expected)}, "hashed.pth", 1)
    )
    with pytest.raises(ValueError, match="not the file that was expected"):
        call("FIGD_LoadNetwork", name="download: hashed")
    assert not list(folder.iterdir())


def test_a_read_only_folder_is_named_before_anything_is_fetched(hub, folder, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    # Permissions would not stop tests that run as root.
    monkeypatch.setattr(fetching, "TemporaryDirectory", refuse)
    with pytest.raises(ValueError, match="Load Energy Network: .* cannot be saved in .*my models: Permission denied"):
        call("FIGD_LoadNetwork", name=LABEL)
    assert not hub.asked


def follow_advice(hub, attempt):
    """Lets `attempt` fail, and then saves a file wherever its message says to."""
    hub.files = {}
    with pytest.raises(ValueError, match="Check the connection") as failure:
        attempt()
    for _, place in re.findall(ADVICE, str(failure.value).partition("queue again")[2]):
        Path(place).parent.mkdir(exist_ok=True)
        Path(place).touch()
    hub.asked.clear()


@pytest.mark.parametrize("label", NETWORKS)
def test_a_network_saved_as_the_failed_download_advises_is_found(label, hub, folder, monkeypatch):
    monkeypatch.setattr(library, "load_network", lambda path, *_: path)
    follow_advice(hub, lambda: library.load(label))
    assert library.load(label).exists() and not hub.asked


@pytest.mark.parametrize("family", WITH_DOWNLOADS, ids=lambda family: family.name)
def test_a_tiny_autoencoder_saved_as_the_failed_download_advises_is_found(family, hub, folder):
    family = family._replace(download=family.download._replace(site=family.download.site and hub.address))
    follow_advice(hub, lambda: tiny_library.install(family))
    tiny_library.install(family)
    assert all(tiny_library.locate(family, half) for half in tiny_files.HALVES) and not hub.asked


@pytest.fixture
def pocket_on_hub(hub, monkeypatch):
    """The pocket model's tiny decoder and its VAE's encoder, published as TAESD is."""
    halves = {"encoder": kit.pocket()[2].first_stage_model.taesd_encoder.state_dict(), "decoder": load_file(POCKET)}
    hub.files = {"diffusion_pytorch_model.safetensors": save(seeded.as_diffusers(**halves))}
    download = tiny_files.FAMILIES[0].download._replace(saved_as="taepocket.safetensors")
    monkeypatch.setattr(tiny_files, "FAMILIES", [tiny_files.Family("taepocket", None, download)])
    return halves


@pytest.mark.parametrize("choice", [decoders.DOWNLOAD, "tiny, download if missing (5 MB, MIT)"])
def test_both_tiny_halves_are_downloaded_only_when_picked_and_suit_comfyuis_previews(choice, hub, folder, pocket_on_hub):
    report = kit.guided(kit.palette())[1]
    assert "Decoder: the connected VAE. For several times faster guidance, set 'decoder'" in report and "9.8 MB" in report
    with pytest.raises(ValueError, match="The tiny decoder taepocket_decoder is not installed"):
        kit.guided(kit.palette(), options=kit.options(decoder="tiny"))
    assert not hub.asked
    report = kit.guided(kit.palette(), options=kit.options(decoder=choice))[1]
    assert "tiny (taepocket_decoder.safetensors, taepocket_encoder.safetensors)" in report
    saved = {file.stem.removeprefix("taepocket_"): load_file(file) for file in folder.iterdir()}
    torch.testing.assert_close(saved, {half: dict(weights) for half, weights in pocket_on_hub.items()}, check_device=False)


def test_an_installed_decoder_guides_offline_and_gets_its_encoder_online(hub, folder, pocket_on_hub):
    torch.save(pocket_on_hub["decoder"], folder / "taepocket_decoder.pth")
    hub.fault, choice = "cut", kit.options(decoder=decoders.DOWNLOAD)
    assert "tiny (taepocket_decoder.pth). The VAE encodes" in kit.guided(kit.palette(), options=choice)[1]
    hub.fault = None
    kit.guided(kit.palette(), options=choice)
    assert {file.name for file in folder.iterdir()} == {"taepocket_decoder.pth", "taepocket_encoder.safetensors"}


def test_every_download_is_pinned_and_no_name_holds_a_size():
    for download in (*NETWORKS.values(), *(family.download for family in WITH_DOWNLOADS)):
        pins = download.files.values()
        assert len(download.revision) == 40 or all(pin.sha256 for pin in pins)
        if all(pin.size for pin in pins):
            assert sum(pin.size for pin in pins) / 1e6 == pytest.approx(download.megabytes, rel=0.02)
    assert not [name for name in (*NETWORKS, *decoders.CHOICES) if "MB" in name]
    assert len([choice for choice in decoders.CHOICES if "download" in choice]) == 1

"""Downloads, from a server on this machine."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import comfy.model_management as management
import comfy.utils
import folder_paths
import pytest
import torch
from safetensors.torch import load_file, save

import kit
from comfyui_figd.host import decoders, library, tiny_library
from comfyui_figd.networks import downloads, tiny_files
from comfyui_figd.networks.downloads import NETWORKS, Download
from tools import seeded
from tools.inprocess import call

LABEL = next(label for label in NETWORKS if "DINOv2" in label)
ADVICE = r"(http://\S+) as (.+?)(?:, and |$)"
POCKET = kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors"


@pytest.fixture
def hub(monkeypatch):
    kit.install_networks()

    class Hub(BaseHTTPRequestHandler):
        files = {"preprocessor_config.json": b"{}"} | {file.name: file.read_bytes() for file in (kit.MODELS / "vit").iterdir()}
        cut, asked = False, []

        def do_GET(self):
            self.asked.append(self.path)
            if (body := self.files.get(self.path.rpartition("/")[2])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if self.cut and len(body) > 10_000 else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Hub.address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", Hub.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Hub
        server.shutdown()


@pytest.fixture
def folder(hub, tmp_path, monkeypatch):
    """An empty folder for every kind of download. Its name has spaces, as many on Windows do."""
    for kind in ("figd", "vae_approx"):
        monkeypatch.setitem(folder_paths.folder_names_and_paths, kind, ([str(tmp_path / "my models")], set()))
    (tmp_path / "my models").mkdir()
    return tmp_path / "my models"


def test_a_download_cut_short_leaves_nothing_and_the_next_try_works_once(hub, folder):
    hub.cut = True
    with pytest.raises(ValueError, match=r"The download of facebook/dinov2-small \(88 MB\) failed"):
        call("FIGD_LoadNetwork", name=LABEL)
    assert not list(folder.iterdir())
    hub.cut = False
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


def test_a_file_with_another_hash_is_thrown_away(hub, folder, monkeypatch):
    hub.files = {"file.pth": b"something else"}
    expected = hashlib.sha256(b"something").hexdigest()
    monkeypatch.setitem(NETWORKS, "download: hashed", Download("a/b", "main", {"file.pth": expected}, "hashed.pth", 1))
    with pytest.raises(ValueError, match="not the one that was expected"):
        call("FIGD_LoadNetwork", name="download: hashed")
    assert not list(folder.iterdir())


def test_a_read_only_folder_is_named_before_anything_is_fetched(hub, folder, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    # Permissions would not stop tests that run as root.
    monkeypatch.setattr(downloads, "TemporaryDirectory", refuse)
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


@pytest.mark.parametrize("family", tiny_files.FAMILIES, ids=lambda family: family.name)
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


@pytest.mark.parametrize("choice", decoders.DOWNLOADS)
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
    hub.cut, choice = True, kit.options(decoder=decoders.DOWNLOAD)
    assert "tiny (taepocket_decoder.pth). The VAE encodes" in kit.guided(kit.palette(), options=choice)[1]
    hub.cut = False
    kit.guided(kit.palette(), options=choice)
    assert {file.name for file in folder.iterdir()} == {"taepocket_decoder.pth", "taepocket_encoder.safetensors"}


def test_every_download_is_pinned_and_its_label_gives_its_size_and_licence():
    tiny = [family.download for family in tiny_files.FAMILIES]
    assert all(len(download.revision) == 40 or all(download.files.values()) for download in (*NETWORKS.values(), *tiny))
    for label, download in NETWORKS.items():
        stated = re.search(r"; ([\d.]+) MB, (MIT|Apache-2.0|BSD-3-Clause)\)$", label)[1]
        assert float(stated) == pytest.approx(download.megabytes, rel=0.01)
    sizes = sorted(round(download.megabytes) for download in tiny)
    assert f"({sizes[0]} to {sizes[-1]} MB, MIT)" in decoders.DOWNLOAD

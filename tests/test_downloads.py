"""Downloads, with the real hub client against a server on this machine."""

import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
from comfy.taesd.taesd import Decoder
from safetensors.torch import load_file, save

import kit
from comfyui_figd.host.decoders import DOWNLOAD
from comfyui_figd.networks.downloads import NETWORKS, TINY_DECODERS, Download
from tools import seeded
from tools.inprocess import call

LABEL = next(label for label in NETWORKS if "DINOv2" in label)


@pytest.fixture
def hub(monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        files, cut, asked = {}, False, []

        def do_HEAD(self):
            body = self.files[self.path.rpartition("/")[2]]
            self.asked.append(self.path)
            self.send_response(200)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            if self.cut and self.headers["Range"]:
                return self.send_error(404)
            body = self.do_HEAD()
            self.wfile.write(body[: len(body) // 2] if self.cut and len(body) > 10_000 else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
        )
        monkeypatch.setattr("time.sleep", lambda _: None)
        yield Hub
        server.shutdown()


def test_a_download_cut_short_leaves_nothing_and_the_next_try_works_once(hub):
    kit.install_networks()
    hub.files = {"preprocessor_config.json": b"{}"} | {file.name: file.read_bytes() for file in (kit.MODELS / "vit").iterdir()}
    hub.cut, before = True, set(kit.MODELS.iterdir())
    with pytest.raises(ValueError, match="The download from https://huggingface.co/facebook/dinov2-small failed"):
        call("FIGD_LoadNetwork", name=LABEL)
    assert set(kit.MODELS.iterdir()) == before
    hub.cut = False
    assert call("FIGD_LoadNetwork", name=LABEL)[0].part("texture").side == 64
    assert all(f"/resolve/{NETWORKS[LABEL].revision}/" in path for path in hub.asked)
    hub.asked.clear()
    call("FIGD_LoadNetwork", name=LABEL)
    assert not hub.asked


def test_a_file_with_another_hash_is_thrown_away(hub, monkeypatch):
    hub.files = {"file.pth": b"something else"}
    monkeypatch.setitem(NETWORKS, "download: hashed", Download("a/b", "main", ("file.pth",), "hashed.pth", "0" * 64))
    with pytest.raises(ValueError, match="not the one that was expected"):
        call("FIGD_LoadNetwork", name="download: hashed")
    assert not (kit.MODELS / "hashed.pth").exists()


def test_the_tiny_decoder_is_downloaded_only_when_picked_and_suits_comfyuis_previews(hub, monkeypatch):
    weights = seeded.fill(Decoder(4)).state_dict()
    renamed = {
        "decoder.layers.{}.{}".format(int(key.split(".")[0]) - 1, key.split(".", 1)[1]): value for key, value in weights.items()
    }
    hub.files = {"diffusion_pytorch_model.safetensors": save(renamed | {"encoder.layers.0.bias": torch.zeros(1)})}
    monkeypatch.setattr(kit.pocket()[0].get_model_object("latent_format"), "taesd_decoder_name", "new_decoder")
    monkeypatch.setitem(TINY_DECODERS, "new_decoder", TINY_DECODERS["taesd_decoder"]._replace(saved_as="new_decoder.safetensors"))
    assert "Decoder: the connected VAE. For several times faster guidance, set 'decoder'" in kit.guided(kit.palette())[1]
    with pytest.raises(ValueError, match="The tiny decoder new_decoder is not installed"):
        kit.guided(kit.palette(), options=kit.options(decoder="tiny"))
    assert not hub.asked
    assert "tiny (new_decoder.safetensors)" in kit.guided(kit.palette(), options=kit.options(decoder=DOWNLOAD))[1]
    torch.testing.assert_close(load_file(kit.BASE / "models" / "vae_approx" / "new_decoder.safetensors"), dict(weights))

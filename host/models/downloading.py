"""Downloads under ComfyUI's progress bar and its Cancel button."""

import logging
from pathlib import Path

import comfy.model_management as management
import comfy.utils
import folder_paths

from ...networks.downloads import Download
from ...networks.fetching import fetch


def folder_for(kind: str) -> Path:
    """The model folder that downloads of this kind go into."""
    return Path(folder_paths.get_folder_paths(kind)[0])


def download_into(kind: str, download: Download) -> None:
    logging.info(f"FIGD: downloading {download.megabytes:g} MB from {download.repository} into {folder_for(kind)}")
    bar = comfy.utils.ProgressBar(100)

    def progress(done: int) -> None:
        management.throw_exception_if_processing_interrupted()
        if (percent := min(100, int(done / download.megabytes / 1e4))) != bar.current:
            bar.update_absolute(percent)

    fetch(download, folder_for(kind), progress)

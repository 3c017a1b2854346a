"""Sharing models on the Hugging Face Hub. It needs the ``hub`` extra, and is used through the model's methods."""

from sb3_fqf.hub.config import load_model
from sb3_fqf.hub.contents import repository_files, save_pretrained
from sb3_fqf.hub.transfer import Repository, download

__all__ = ["Repository", "download", "load_model", "repository_files", "save_pretrained"]

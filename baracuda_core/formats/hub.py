"""Finding a model by its path or its Hugging Face name."""

import re
from contextlib import nullcontext
from pathlib import Path

from baracuda_core.errors import FormatError
from baracuda_core.extras import need

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")
_SETTINGS, _WEIGHTS = ["*.json", "*.jinja"], ["model*.safetensors"]


def fetch(model: str, *, weights: bool = True) -> Path:
    """The path itself, or a download of `owner/name` or `owner/name/file.gguf`, with progress.

    Without `weights`, a repository gives only its configuration and tokenizer.
    """
    if (path := Path(model).expanduser()).exists():
        return path
    if not (name := _NAME.fullmatch(model)):
        raise FormatError(f"{model}: no such file or folder, and not a name like owner/model")
    hub, (repository, file) = need("huggingface_hub"), name.groups()
    try:
        if file:
            return Path(hub.hf_hub_download(repository, file))
        with nullcontext() if weights else need("huggingface_hub.utils").disable_progress_bars():
            wanted = _SETTINGS + _WEIGHTS * weights
            return Path(hub.snapshot_download(repository, allow_patterns=wanted))
    except Exception as error:  # the classes depend on the HTTP client that the package uses
        reason = str(error).strip().partition("\n")[0]
        raise FormatError(
            f"{model}: no such file or folder, and Hugging Face did not give it ({reason})"
        ) from None

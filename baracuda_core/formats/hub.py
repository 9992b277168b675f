"""Finding a model by its path or its Hugging Face name."""

import re
from contextlib import nullcontext
from pathlib import Path

from baracuda_core.base.errors import FormatError
from baracuda_core.base.extras import need
from baracuda_core.formats.shards import siblings

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")
_SETTINGS = ["*.json", "*.jinja"]
# As transformers, AutoGPTQ and the modules of sentence-transformers name them.
_WEIGHTS = ["model*.safetensors", "gptq_model*.safetensors", "[0-9]*_*/model*.safetensors"]


def fetch(model: str, *, weights: bool = True) -> Path:
    """The path itself, or a download of `owner/name` or `owner/name/file.gguf`, with progress.

    One shard of a GGUF model brings the others.
    Without `weights`, a repository gives only its configuration and tokenizer.
    """
    if (path := Path(model).expanduser()).exists():
        return path
    if not (name := _NAME.fullmatch(model)):
        raise FormatError(f"{model}: no such file or folder, and not a name like owner/model")
    hub, (repository, file) = need("huggingface_hub"), name.groups()
    try:
        if file:
            shards = [hub.hf_hub_download(repository, n.as_posix()) for n in siblings(Path(file))]
            return Path(shards[0]).with_name(Path(file).name)
        with nullcontext() if weights else need("huggingface_hub.utils").disable_progress_bars():
            wanted = _SETTINGS + _WEIGHTS * weights
            return Path(hub.snapshot_download(repository, allow_patterns=wanted))
    except Exception as error:  # the classes depend on the HTTP client that the package uses
        reason = str(error).strip().partition("\n")[0]
        raise FormatError(
            f"{model}: no such file or folder, and Hugging Face did not give it ({reason})"
        ) from None

"""Downloads from the ModelScope and Hugging Face hubs. Their client libraries are imported only when needed."""

import hashlib
import os
from pathlib import Path

from sv.errors import UserError
from sv.stages.model_registry import ModelScopeFile

MODELSCOPE_ENDPOINT = "https://modelscope.cn"
HUGGING_FACE_ENDPOINT = "https://huggingface.co"
WESPEAKER_FILE_PATTERNS = ["*.yaml", "*.pt", "avg_model"]


def download_modelscope_file(source: ModelScopeFile, output_directory: Path) -> Path:
    """Return the file's path in `output_directory`. A file that is already there is used if its digest matches."""
    import pooch  # type: ignore[import-untyped]

    endpoint = (os.environ.get("MODELSCOPE_ENDPOINT") or MODELSCOPE_ENDPOINT).rstrip("/")
    url = f"{endpoint}/models/{source.repository}/resolve/{source.revision}/{source.file_name}"
    output_path = output_directory / source.file_name
    try:
        pooch.retrieve(url, f"sha256:{source.sha256}", source.file_name, output_directory, progressbar=True)
    except (OSError, ValueError) as error:  # requests raises OSError; a digest mismatch is a ValueError.
        message = (
            f"cannot download {source.file_name}: {_format_reason(error)}\n"
            f"Fetch {url} (SHA-256 {source.sha256}) and save it as {output_path}"
        )
        if output_path.is_file():
            actual_digest = hashlib.sha256(output_path.read_bytes()).hexdigest()
            message += f"\nThe file at that path has SHA-256 {actual_digest}, so it was not used."
        raise UserError(message) from None
    return output_path


def download_hugging_face_repository(repository: str, output_directory: Path | None = None) -> Path:
    """Return a directory with the checkpoints and YAML files, under `output_directory` or in the hub's own cache."""
    from huggingface_hub import snapshot_download

    endpoint = (os.environ.get("HF_ENDPOINT") or HUGGING_FACE_ENDPOINT).rstrip("/")
    try:
        return Path(
            snapshot_download(
                repository, allow_patterns=WESPEAKER_FILE_PATTERNS, cache_dir=output_directory, endpoint=endpoint
            )
        )
    except Exception as error:  # The client's HTTP, storage and validation errors have no common base class.
        destination = output_directory or "a directory, and pass that directory"
        raise UserError(
            f"cannot download {repository} from the Hugging Face hub: {_format_reason(error)}\n"
            "Fetch the checkpoint (avg_model or a .pt file) and its YAML configuration "
            f"from {endpoint}/{repository}/tree/main and save them in {destination}"
        ) from None


def _format_reason(error: BaseException) -> str:
    """The first line of the root cause. HTTP clients wrap a refused connection in several layers of exceptions."""
    while (cause := error.__cause__ or error.__context__) and str(cause):
        error = cause
    return str(error).strip().partition("\n")[0]

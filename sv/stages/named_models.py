"""Resolution of model names to directories in the cache, which is filled at first use."""

import os
import re
import shutil
from pathlib import Path

from sv.errors import UserError, suggest
from sv.stages.checkpoints import find_config, list_checkpoints
from sv.stages.downloads import download_hugging_face_repository, download_modelscope_file
from sv.stages.model_registry import NAMED_MODELS, ModelScopeFile

DEFAULT_MODEL = "campplus"
# OWNER/NAME. The hub allows no "--" or ".." in either.
_HUB_REPOSITORY = re.compile(r"(?!.*(--|\.\.))\w[\w.-]*/\w[\w.-]*", re.ASCII)


def resolve_model(name_or_path: str | os.PathLike[str]) -> Path:
    """Return an existing path as it is, or else the cached directory of the named model, downloading it if needed."""
    path = Path(name_or_path)
    if path.exists():
        return path
    name = path.as_posix()
    if name not in NAMED_MODELS:
        hint = "sv models lists the names" if "/" in name else suggest(name, NAMED_MODELS)
        raise UserError(f"{path}: no such file or directory, and not a model name; {hint}")
    return resolve_model_name(name)


def resolve_model_name(name: str) -> Path:
    """Return the cached directory of a model in NAMED_MODELS, whatever the current directory holds."""
    model_directory = get_cache_directory() / "models" / name
    if not (model_directory / "model.yaml").is_file():
        _install_model(name, model_directory)
    return model_directory


def resolve_import_source(source: Path) -> Path:
    """Like `resolve_model`, but also download a Hugging Face repository that is given as OWNER/NAME."""
    if source.exists() or not _HUB_REPOSITORY.fullmatch(source.as_posix()):
        return resolve_model(source)
    try:
        return download_hugging_face_repository(source.as_posix())
    except UserError as error:
        raise UserError(f"{source}: no such file or directory, and {error}") from None


def get_cache_directory() -> Path:
    if directory := os.environ.get("SV_CACHE"):
        return Path(directory).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("sv", appauthor=False)


def _install_model(name: str, model_directory: Path) -> None:
    """Download and import under a lock. The directory appears by a rename, so readers need no lock."""
    from filelock import FileLock

    from sv.stages.importing import import_model

    staging_directory = model_directory.with_name(f".{name}.partial")
    try:
        model_directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(model_directory.with_name(f".{name}.lock")):
            if (model_directory / "model.yaml").is_file():  # Another process installed it during the wait.
                return
            source_path = _download_model(name)
            for directory in (staging_directory, model_directory):  # Either may be incomplete.
                shutil.rmtree(directory, ignore_errors=True)
            staging_directory.mkdir()
            import_model(source_path, staging_directory)
            staging_directory.rename(model_directory)
    except OSError as error:
        raise UserError(f"cannot cache the model {name}: {error}; set SV_CACHE to a writable directory") from None


def _download_model(name: str) -> Path:
    """Return the checkpoint or its directory. Files that the user has saved in the cache are not downloaded."""
    source, download_directory = NAMED_MODELS[name].source, get_cache_directory() / "downloads" / name
    download_directory.mkdir(parents=True, exist_ok=True)
    if isinstance(source, ModelScopeFile):
        return download_modelscope_file(source, download_directory)
    if any(map(find_config, list_checkpoints(download_directory))):
        return download_directory
    return download_hugging_face_repository(source.repository, download_directory)

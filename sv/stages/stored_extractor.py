"""An extractor that needs nothing but audio, read once from its folder."""

import hashlib
import json
from functools import cached_property
from pathlib import Path

from sv.errors import UserError
from sv.files.config import Tree
from sv.files.models import read_arrays, read_description
from sv.methods.networks.settings import Architecture
from sv.stages.ivector_model import IvectorModel, is_ivector_model


class StoredExtractor:
    def __init__(self, folder: Path) -> None:
        needs_more = UserError(f"{folder} cannot start from audio: it needs stored features or senone posteriors")
        if (folder / "final.ie").exists() and not (folder / "model.yaml").exists():
            raise needs_more
        self.description, self.arrays = read_description(folder, "model"), read_arrays(folder, "model")
        self.model: Architecture | IvectorModel
        if is_ivector_model(folder):
            self.model = IvectorModel.of(self.description, self.arrays)
            if not (self.model.description.features and self.model.ubm):
                raise needs_more
            self.front_end, self.dim = self.model.description.features, self.model.subspace.rank
        else:
            self.model = Architecture.parse(self.description)
            self.front_end, self.dim = self.model.features, self.model.network.embedding_dim

    @cached_property
    def digest(self) -> str:
        """Of the files as they were read, so neither a later version's defaults nor a retrained folder changes it."""
        return self._compute_digest(self.description)

    @cached_property
    def weights_digest(self) -> str:
        """The digest of the arrays and the front end. It does not depend on how model.yaml spells them."""
        return self._compute_digest(self.front_end.without_dither().model_dump(exclude_defaults=True))

    def _compute_digest(self, description: Tree) -> str:
        content = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        for name in sorted(self.arrays):
            content.update(name.encode() + self.arrays[name].tobytes())
        return content.hexdigest()

"""The prompts in a data dir's `text`."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sv.errors import UserError, some
from sv.files.datadir import DataDir

MAX_WORDS = 500


def read_prompts(data: DataDir, folder: Path) -> dict[str, list[str]]:
    """The words that each utterance was meant to be, in any case."""
    text = data.tables.get("text", {})
    prompts = {key: unicodedata.normalize("NFC", text.get(key, "")).casefold().split() for key in data.utt2spk}
    if missing := sorted(key for key, words in prompts.items() if not words):
        raise UserError(f"{folder / 'text'} has no prompt for {some(missing)}; expected lines of an id and its words")
    return prompts


def vocabulary(prompts: dict[str, list[str]], folder: Path) -> list[str]:
    words = sorted(set().union(*prompts.values()))
    if len(words) > MAX_WORDS:
        raise UserError(
            f"{folder / 'text'} has {len(words)} different words, such as {some(words)}; "
            f"the limit is {MAX_WORDS}, and a prompt's words need spaces between them"
        )
    return words


def number_words(prompts: dict[str, list[str]], words: Sequence[str], folder: Path) -> dict[str, np.ndarray]:
    numbers = {word: number for number, word in enumerate(words)}
    for key, prompt in prompts.items():
        if unknown := [word for word in prompt if word not in numbers]:
            raise UserError(
                f"{folder / 'text'}: {key} has {unknown[0]!r}, which is not among the training words: {some(words, 10)}"
            )
    return {key: np.array([numbers[word] for word in prompt]) for key, prompt in prompts.items()}

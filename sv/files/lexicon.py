"""Pronunciation lexicons: Kaldi's lexicon.txt and lexiconp.txt, and CMUdict."""

import re
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path

from sv.errors import UserError
from sv.files.tables import read_lines

_PROBABILITY = re.compile(r"\d*[.,]\d*(e[-+]?\d+)?|\d+e[-+]?\d+|1")


def read_lexicon(path: Path) -> dict[str, list[list[str]]]:
    """Each word's pronunciations. Probabilities, comments and the (2) of a variant are dropped."""
    lexicon: dict[str, list[list[str]]] = defaultdict(list)
    for number, line in read_lines(path):
        if line.startswith(";;;"):
            continue
        word, *phones = re.sub(r"\s#\s.*", "", line).split()
        phones = list(dropwhile(_PROBABILITY.fullmatch, phones))
        if not phones:
            raise UserError(f"{path}, line {number}: expected a word and its phones, found {line[:80]!r}")
        if phones not in (variants := lexicon[re.sub(r"(?<=.)\(\d+\)$", "", word)]):
            variants.append(phones)
    if not lexicon:
        raise UserError(f"{path}: the file is empty; expected a word and its phones on each line")
    return dict(lexicon)

"""What the VOiCES scripts share: the labels in a file's name."""

import re

from sv.errors import UserError
from sv.files.tables import Table

_NAME = re.compile(
    r"(?:(?P<room>rm\d+)-(?P<noise>[a-z]+)-)?(?P<source>(?P<spk>sp\d+)-ch\d+-se?g\d+)"
    r"(?:-(?P<mic>mc\d+)-[a-z]+-[a-z\d]+-(?P<angle>dg\d+))?"
)


def file_stem(path: str) -> str:
    """Of a path in a list, which may have either kind of slash and need not end in .wav."""
    return re.sub(r"(?i).*[/\\]|\.wav$", "", path)


def parse_name(name: str, origin: object) -> dict[str, str]:
    """spk and source, and for a distant recording room, noise, mic and angle."""
    if not (match := _NAME.search(name.lower())):
        raise UserError(f"{origin}: {name} is not a VOiCES name, with spNNNN-chNNNNNN-sgNNNN")
    return {field: value.replace("-seg", "-sg") for field, value in match.groupdict().items() if value}


def label_tables(names: Table, origin: object) -> dict[str, Table]:
    """utt2spk, utt2room, utt2noise, utt2mic and utt2angle, from each utterance's VOiCES name."""
    parsed = {key: parse_name(name, origin) for key, name in names.items()}
    return {
        f"utt2{field}": {key: labels.get(field, "src") for key, labels in parsed.items()}
        for field in ("spk", "room", "noise", "mic", "angle")
    }

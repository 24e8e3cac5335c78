"""The names that people give to columns. Tables take fewer than trial lists, as `test` may well be a speaker."""

import re
from collections.abc import Sequence

_ENROL, _SEGMENT, _LABEL = "enroll?(ment)?|model", "segment", "label|key"
_COLUMN = (
    rf"({_ENROL}|{_SEGMENT}|{_LABEL}|utt|utterance|spk|speaker|rec|reco|recording|seg|session|corpus|id|name"
    r"|file|wav|audio|path|channel|start|begin|end|time|duration|value|gender|sex"
    r"|text|transcript|transcription|word|phone|phoneme|pronunciation)s?"
)
_TABLE_HEADING = re.compile(rf'(?i)[#<"]?{_COLUMN}([-_]?{_COLUMN})?[>"]?')
ENROL_HEADING = re.compile(rf"(?i)({_ENROL})(_?id)?")
TEST_HEADING = re.compile(rf"(?i)(test|{_SEGMENT})(_?id)?")
TRIAL_HEADING = re.compile(rf"{ENROL_HEADING.pattern}|({_LABEL}|score)s?|(is_?)?target(_?type)?|same|llr")


def find_header(lines: Sequence[str]) -> int | None:
    """The number of a line near the top that holds only names of columns, such as `utt_id speaker`."""
    for number, line in enumerate(lines[:8], 1):
        names = re.findall(r"[^\s,;]+", line)
        if len({name.lower() for name in names}) > 1 and all(map(_TABLE_HEADING.fullmatch, names)):
            return number
    return None

"""Reading settings from YAML, Kaldi's .conf files and key=value words."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from yaml.constructor import BaseConstructor

from sv.errors import UserError, suggest
from sv.files.tables import read_lines, read_text

_PACKAGE = Path(__file__).parent.parent
# The folder that holds conf/, local/, recipes/ and steps/: in the wheel, or the checkout itself.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
MAX_DEPTH = 32
MAX_BYTES = 1 << 24
MAX_VALUES = 1_000_000  # with an alias counted each time that it is used

Tree = dict[str, Any]


class _Based(dict):
    """A section that names a base. It replaces what earlier files said, so two bases never mix."""


class _Implied(str):
    """A value that yields to an earlier one."""


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type, so that 007, no and 1e-3 mean what they say."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors: ClassVar = {
        tag: yaml.SafeLoader.construct_yaml_str if str(tag).endswith((":bool", ":int", ":float")) else construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if not str(tag).endswith((":binary", ":timestamp", ":omap", ":pairs", ":set"))
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = BaseConstructor.construct_mapping(self, node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_yaml(path: Path) -> Tree:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a YAML file may have at most {MAX_BYTES >> 20} MB")
    tree = _parse_yaml(read_text(path), str(path)) or {}
    if not isinstance(tree, dict):
        raise UserError(f"{path}: expected lines of the form name: value")
    return tree


def write_yaml(path: Path, tree: Mapping[str, Any]) -> None:
    path.write_text(yaml.safe_dump(dict(tree), sort_keys=False, allow_unicode=True), encoding="utf-8")


def load(confs: Sequence[str], overrides: Sequence[str] = (), beside: Path = Path()) -> Tree:
    """The files in order, then the key=value words. `beside` is searched before the packaged conf/."""
    return load_with_paths(confs, overrides, beside)[0]


def load_with_paths(confs: Sequence[str], overrides: Sequence[str], beside: Path) -> tuple[Tree, list[Path]]:
    """Return the settings of `load`, and the path of every file that was read, including bases."""
    tree: Tree = {}
    paths: list[Path] = []
    for name in confs:
        tree = merge(tree, _read(find_conf(name, [Path(), beside]), [beside], 0, paths))
    words: Tree = {}
    for word in overrides:
        key, _, text = word.partition("=")
        value = _parse_yaml(text, key) if text.startswith(("[", "{", '"')) or text == "null" else text
        *sections, last = key.split(".")
        value = {last if sections else last.replace("-", "_"): value}
        for section in reversed(sections):
            value = {section: value}
        words = merge(words, value)
    return merge(tree, _expand(words, [Path(), beside], 0, paths)), paths


def as_words(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The key=value words that `load` reads back as `tree`."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from as_words(value, f"{prefix}{key}.")
        else:
            plain = isinstance(value, str) and not value.startswith(("[", "{", '"', "null"))
            yield f"{prefix}{key}={value if plain else json.dumps(value, separators=(',', ': '))}"


def merge(base: Tree, update: Tree) -> Tree:
    merged = type(base)(base)
    for key, value in update.items():
        if type(value) is dict and isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value)
        elif not (isinstance(value, _Implied) and key in base):
            merged[key] = value
    return merged


def find_conf(name: str, folders: Sequence[Path]) -> Path:
    for folder in (*folders, *(folder / "conf" for folder in folders), BUNDLED / "conf"):
        for path in (folder / name, folder / f"{name}.yaml"):
            if path.is_file():
                return path
    known = [str(path.relative_to(BUNDLED / "conf").with_suffix("")) for path in BUNDLED.glob("conf/**/*.yaml")]
    raise UserError(f"no configuration called {name}; {suggest(name, known)}")


def _read(path: Path, folders: Sequence[Path], depth: int, paths: list[Path]) -> Tree:
    paths.append(path)
    if path.suffix.lower() == ".conf":
        return _read_kaldi_conf(path)
    return _expand(read_yaml(path), [path.parent, *folders], depth, paths)


def _expand(tree: Tree, folders: Sequence[Path], depth: int, paths: list[Path]) -> Tree:
    """Replace each `base: NAME` by the settings of that file (or list of files)."""
    if depth > MAX_DEPTH:
        raise UserError(f"settings are nested more than {MAX_DEPTH} deep; is a file its own base?")
    own = {
        key: _expand(value, folders, depth + 1, paths) if isinstance(value, dict) else value
        for key, value in tree.items()
    }
    names = own.pop("base", [])
    base: Tree = _Based() if names else {}
    for name in names if isinstance(names, list) else [names]:
        base = merge(base, _read(find_conf(str(name), folders), folders, depth + 1, paths))
    return merge(base, own)


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        values = [yaml.load(text, _Loader)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "YAML takes spaces here, not a tab" if r"character '\t'" in str(error.problem) else error.problem
        raise UserError(f"{origin}, line {line}: {problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise UserError(f"{origin}: not valid YAML: {error}") from None
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > MAX_VALUES:
            raise UserError(f"{origin}: more than {MAX_VALUES:,} values, once its aliases are written out")
    return values[0]


def _read_kaldi_conf(path: Path) -> Tree:
    # In Kaldi the program decides the kind of feature; here the file's name stands in for it.
    kinds = [kind for kind in ("mfcc", "fbank") if kind in path.name.lower()]
    tree: Tree = {"kind": kinds[0]} if len(kinds) == 1 else {}
    for number, line in read_lines(path):
        if option := line.partition("#")[0].strip():
            if not option.startswith("--"):
                raise UserError(f"{path}, line {number}: expected --name=value, found {option!r}")
            name, equals, value = option[2:].partition("=")
            tree[name.strip().lower().replace("-", "_")] = value.strip() if equals else "true"
    if any(name.startswith("vad_") for name in tree):
        tree.setdefault("vad", _Implied("mark"))
    return tree

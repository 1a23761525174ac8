"""One config from files and folders of Berth's YAML or JSON, Kueue's manifests, or both."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from berth.importers.configs import kustomize
from berth.importers.configs.advice import advise
from berth.importers.configs.draft import Draft, Origin
from berth.importers.configs.kueue import add_manifests, is_manifest
from berth.importers.text import STANDARD_INPUT, FileError, FileName, place
from berth.importers.yaml_documents import Document, JsonDocument, read_documents
from berth.model.config import Config
from berth.model.errors import BerthError
from berth.model.limits import MAX_CONFIG_BYTES
from berth.wire.codec import encode
from berth.wire.config import ConfigError, parse_config
from berth.wire.config_shape import describe
from berth.wire.problems import list_problems

_SUFFIXES = (".yaml", ".yml", ".json")


class LoadedConfig(NamedTuple):
    config: Config
    # One line each, with the file and the path.
    warnings: list[str]


class ConfigFileError(BerthError):
    """All that is wrong with the files, one line each."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(list_problems(problems))
        self.problems = problems


def load_config(paths: Sequence[FileName]) -> LoadedConfig:
    """Join and check the files. `-` is standard input, and a folder is all the files below it."""
    draft = Draft()
    documents = _read_all(paths, draft)
    manifests = [document for document in documents if is_manifest(document)]
    add_manifests(draft, manifests)
    for document in documents:
        if not is_manifest(document):
            _add_sections(draft, document)
    draft.fill_defaults()

    names = ", ".join(map(place, paths))
    if manifests and not draft.document.get("queues") and not draft.errors:
        problem = "these manifests define no queue. Add the file that has the ClusterQueues."
        draft.errors += [f"{names}: {problem}", *(f"Warning: {w}" for w in draft.warnings)]
    is_json = all(isinstance(document, JsonDocument) for document in documents)
    try:
        config = parse_config(draft.document, None if is_json else draft.spelling)
    except ConfigError as error:
        raise ConfigFileError([*draft.errors, *map(draft.locate, error.problems)]) from None
    if (size := len(encode(config))) > MAX_CONFIG_BYTES:
        problem = f"the config is {size:,} bytes as JSON, over the limit of 4 MiB"
        draft.errors.append(f"{names}: {problem}. Split the queues over several pools.")
    if draft.errors:
        raise ConfigFileError(draft.errors)
    advice = advise(config, flavors_are_defined=bool(manifests or config.flavors))
    return LoadedConfig(config, [*draft.warnings, *map(draft.locate, advice)])


def _read_all(paths: Sequence[FileName], draft: Draft) -> list[Document]:
    """A file that cannot be parsed ends the check: the others would be judged without it."""
    documents: list[Document] = []
    problems = []
    # By real path: a mounted ConfigMap shows each file twice, and so can a command line.
    seen: set[str] = set()
    listed: set[str] = set()
    kustomized: set[Path] = set()
    files = deque(file for path in paths for file in _files(path))
    while files:
        if (real := os.path.realpath(file := files.popleft())) in seen:
            continue
        seen.add(real)
        try:
            for document in read_documents(file, partial(_warn, draft, file)):
                if kustomize.is_kustomization(document):
                    more = [
                        each for path in kustomize.listed_paths(document) for each in _files(path)
                    ]
                    files += more
                    listed.update(map(os.path.realpath, more))
                    kustomized.add(Path(real).parent)
                else:
                    documents.append(document)
        except FileError as error:
            problems.append(str(error))
    for file in dict.fromkeys(document.path for document in documents if is_manifest(document)):
        if (real := os.path.realpath(file)) not in listed and kustomized & {*Path(real).parents}:
            draft.warnings.append(
                f"{place(file)}: the kustomization leaves it out, but it is read like all files "
                "in the folder. To leave it out, apply only the kustomization's own file."
            )
    if not documents and not problems:
        problems.append(
            f"{', '.join(map(place, paths))}: there is no config here. "
            "Give YAML or JSON with a `queues` section, or Kueue manifests."
        )
    if problems:
        raise ConfigFileError(problems)
    return documents


def _warn(draft: Draft, file: FileName, note: str) -> None:
    draft.warnings.append(f"{place(file)}: {note}")


def _files(path: FileName) -> Iterator[FileName]:
    if os.fspath(path) == STANDARD_INPUT or not Path(path).is_dir():
        yield path
        return
    for file in sorted(Path(path).rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        is_config = file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        if (is_config or file.name in kustomize.FILE_NAMES) and not hidden:
            yield file


def _add_sections(draft: Draft, document: Document) -> None:
    origin, sections = Origin(document), document.value
    if isinstance(sections, dict) and sections.get("type") in ("config.applied", "config.accepted"):
        origin, sections = origin.below("config"), sections.get("config")
    if not isinstance(sections, dict):
        problem = f"the document is {describe(sections)}, but a config is a mapping"
        draft.errors.append(origin.remark(problem, "Start it with a section such as `queues:`."))
        return
    for section, entries in sections.items():
        if not isinstance(draft.document.get(section, {}), dict):
            continue  # Another document has made a mess of it, and will be told so.
        if isinstance(entries, dict):
            draft.open_section(section, origin.below(section))
            for name, entry in entries.items():
                draft.define((section, name), entry, origin.below(section, name))
        elif entries is None:
            draft.open_section(section, origin.below(section))
        else:
            draft.define((section,), entries, origin.below(section))

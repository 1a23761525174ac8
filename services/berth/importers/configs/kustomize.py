"""A kustomization that only lists files is followed. Any other needs kustomize itself."""

import os
import shlex
from pathlib import Path

from berth.importers.text import STANDARD_INPUT, FileError
from berth.importers.yaml_documents import Document
from berth.wire.problems import show_names

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_LISTS = ("resources", "bases")
# These change nothing that Berth reads.
_HARMLESS = {
    *("apiVersion", "kind", "metadata", "labels", "commonLabels", "commonAnnotations"),
    *("images", "replicas", "buildMetadata", "sortOptions", "generatorOptions"),
}


def is_kustomization(document: Document) -> bool:
    """kustomize asks for no `kind`, and knows its file by name."""
    if not isinstance(fields := document.value, dict):
        return False
    if "apiVersion" in fields:
        return str(fields["apiVersion"]).startswith("kustomize.config.k8s.io/")
    if "kind" in fields:
        return fields["kind"] in ("Kustomization", "Component")
    is_list = any(isinstance(fields.get(key), list) for key in _LISTS)
    return is_list or Path(document.path).name in FILE_NAMES


def listed_paths(document: Document) -> list[Path]:
    """Its files and folders. Raises `FileError` if they alone are not what it would build."""
    fields, folder = document.value, Path(document.path).parent

    def refusal(key: str, problem: str) -> FileError:
        where = "DIR" if os.fspath(document.path) == STANDARD_INPUT else shlex.quote(str(folder))
        remedy = f"Build it first: `kubectl kustomize {where} | berth apply -`"
        return FileError(document.path, document.line([key]), f"{problem}. {remedy}")

    if changes := [key for key in fields if fields[key] and key not in (*_HARMLESS, *_LISTS)]:
        raise refusal(changes[0], f"Berth does not apply a kustomization's {show_names(changes)}")
    paths = []
    for key in _LISTS:
        entries = fields.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not os.path.exists(path := folder / str(entry)):  # noqa: PTH110
                raise refusal(key, f"{str(entry)[:200]} is not a file or folder on this machine")
            paths.append(path)
    return paths

"""A config that is put together from several documents, and knows where each part was written."""

from typing import Any, NamedTuple

from berth.importers.yaml_documents import Document
from berth.wire.problems import Location, Problem, format_location


class Origin(NamedTuple):
    """A value in a document."""

    document: Document
    at: Location = ()
    # What the document defines, such as `ClusterQueue team-a`, where a path alone does not say.
    subject: str = ""

    def below(self, *keys: str | int) -> "Origin":
        return self._replace(at=(*self.at, *keys))

    def remark(self, problem: str, remedy: str) -> str:
        subject = f"{self.subject}: " if self.subject else ""
        return f"{self.document.place(self.at)}: {subject}{Problem(self.at, problem, remedy)}"


class Draft:
    def __init__(self) -> None:
        self.document: dict[str, Any] = {}
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._origins: dict[Location, Origin] = {}
        # What holds unless a document says otherwise.
        self.defaults: dict[Location, tuple[object, Origin]] = {}

    def define(self, at: Location, value: object, origin: Origin) -> bool:
        """Set a value, unless another document did. A list must be there before its items."""
        if (earlier := self._origins.get(at)) is not None:
            where = earlier.document.place(earlier.at)
            problem = f"{format_location(at)} is already defined at {where}"
            self.errors.append(origin.remark(problem, "Keep one of the two."))
            return False
        container: Any = self.document
        for key in at[:-1]:
            container = container[key] if isinstance(key, int) else container.setdefault(key, {})
        if isinstance(at[-1], int):
            container.append(value)
        else:
            container[at[-1]] = value
        self._origins[at] = origin
        return True

    def fill_defaults(self) -> None:
        for at, (value, origin) in self.defaults.items():
            if at not in self._origins and isinstance(self.document.get(str(at[0]), {}), dict):
                self.define(at, value, origin)

    def open_section(self, name: str, origin: Origin) -> None:
        """Start a top-level section, to which any number of documents may add."""
        self.document.setdefault(name, {})
        self._origins.setdefault((name,), origin)

    def origin(self, at: Location) -> Origin | None:
        for length in range(len(at), 0, -1):
            if (origin := self._origins.get(at[:length])) is not None:
                return origin.below(*at[length:])
        return None

    def spelling(self, at: Location) -> str | None:
        origin = self.origin(at)
        return origin.document.spelling(origin.at) if origin else None

    def locate(self, problem: Problem) -> str:
        """A problem of the config, told by the file and the path that the user wrote."""
        origin = self.origin(problem.at)
        return origin.remark(problem.problem, problem.remedy) if origin else str(problem)

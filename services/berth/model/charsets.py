"""The bytes of a user's file as text."""

from berth.model.errors import BerthError

UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# Windows-1252 has every letter of Java's Latin-1. With more code pages to choose from, a short
# secret could get a wrong one.
WESTERN = (*UNICODE, "cp1252")
# What Excel and Notepad save, in the West and elsewhere.
ANY = (*WESTERN, "cp1250", "cp1251", "cp932", "cp949", "gb18030", "big5")

NOT_TEXT = (
    "this is not plain text, or has many control characters: "
    "unpack an archive, and save a spreadsheet as CSV in UTF-8"
)


class NotText(BerthError):
    def __init__(self, path: object) -> None:
        super().__init__(f"{path}: {NOT_TEXT}")


def encoding_of(data: bytes, among: tuple[str, ...] = WESTERN) -> str | None:
    """The encoding of a file that is or starts with `data`. None if it is not text."""
    import chardet  # It takes 0.1 s to load, which only a command that reads a file should pay.

    return chardet.detect(
        data, include_encodings=among, no_match_encoding="utf-8", max_bytes=len(data) + 1
    )["encoding"]


def decode_text(data: bytes, path: object) -> str:
    """A whole file, less its byte order mark. `path` names it in the error."""
    try:
        if encoding := encoding_of(data):
            return data.decode(encoding)
    except UnicodeError:
        pass
    raise NotText(path)

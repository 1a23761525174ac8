"""However a file was saved, it gives the same result or a message that names the cause."""

import gzip
import json
import tracemalloc

import pytest
import yaml

from berth.importers.configs.files import load_config
from berth.importers.event_lines import BadLine, read_events
from berth.importers.text import FileError, read_lines, read_text, scan_lines
from berth.model.charsets import decode_text
from berth.wire.config import parse_config
from tests.wire.samples import CONFIG, EVENTS

FORMS = {
    "plain": str.encode,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n  \n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
}
every_form = pytest.mark.parametrize("save", FORMS.values(), ids=list(FORMS))
ACCENTED = CONFIG | {"priorityClasses": {"très-pressé": {"priority": 1}}}


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "saved").write_bytes(data)
        return tmp_path / "saved"

    return write


@every_form
def test_a_config_in_yaml_or_json(file, save):
    in_json = json.dumps(ACCENTED, indent="\t", ensure_ascii=False)
    for text in (yaml.safe_dump(ACCENTED, allow_unicode=True), in_json):
        assert load_config([file(save(text))]).config == parse_config(ACCENTED)


@every_form
def test_json_lines(file, save):
    lines = [json.dumps(event | {"note": "é\u2028"}, ensure_ascii=False) for event in EVENTS]
    found = read_events(file(save("\n".join(lines) + "\n")))
    assert [line.data.decode() for line in found] == lines


def test_a_config_in_windows_1252(file):
    text = "# A comment.\n" * 30_000 + yaml.safe_dump(ACCENTED, allow_unicode=True)
    config, warnings = load_config([file(text.encode("cp1252"))])
    assert config == parse_config(ACCENTED)
    assert "saved: It is not UTF-8, and is read as Windows-1252" in warnings[0]


def test_utf_8_may_first_show_far_into_a_file(file):
    start = "queues: {a: {quotas: [{flavor: f, nominal: {cpu: 4}}]}}\nsettings: {paused: true}\n"
    assert read_text(file(f"{start * 60_000}# é".encode()), 1 << 30).endswith("# é\n")


def test_a_damaged_event_does_not_change_how_the_others_are_read(file):
    line = '{"type": "tick", "note": "é"}'
    good, bad = read_events(file(f"{line}\n".encode() + line.encode("cp1252")))
    assert good.data.decode() == line
    assert bad.problem == "byte 0xe9 is not UTF-8: save the file as UTF-8"


def test_a_line_of_binary_among_few_events_is_only_a_bad_line(file):
    bad, good = read_events(file(b'\x00\x01\x02\x00\n{"type": "tick"}\n'))
    assert (type(bad), good.number) == (BadLine, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("secret", ["x", "1.fl*\n", "]^8vD#`&F5'9|u]*8IW-t\n", "pä$$wört\r\n", ""])
def test_a_secret_that_looks_like_no_language_is_decoded_exactly(secret, encoding):
    assert decode_text(secret.encode(encoding), "secret") == secret


def test_files_joined_with_their_byte_order_marks(file):
    assert list(read_lines(file("a\n".encode("utf-8-sig") * 2))) == ["a", "a"]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("abc".encode("utf-16")[:-1], "save the file as UTF-8"),
        (gzip.compress(b"line\n" * 100)[:-12], "cut short"),
        (b"PK\x03\x04 and so on", "not plain text.* spreadsheet"),
    ],
    ids=["half a character", "half a gzip", "zip"],
)
def test_what_is_not_text_is_named(file, data, text):
    with pytest.raises(FileError, match=text):
        list(read_lines(file(data)))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(FileError, match=f"{path}: cannot be read"):
            list(read_lines(path))


def test_a_line_may_be_as_long_as_the_limit(file):
    lines = scan_lines(file(b"1234\n12345\r\n1234"), max_length=4)
    assert [(line.text, bool(line.fault)) for line in lines] == [
        ("1234", False),
        ("", True),
        ("1234", False),
    ]


def test_an_endless_line_or_file_is_refused_in_little_memory(file):
    tick = b'\n{"type": "tick"}\n'
    path = file(gzip.compress(b"x" * (1 << 20), 1) * 100 + gzip.compress(tick))
    tracemalloc.start()
    try:
        bad, good = read_events(path)
        with pytest.raises(FileError, match="limit of 1,000 characters"):
            read_text(file(gzip.compress(b"x\n" * 10**6, 1)), 1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ("over the limit" in bad.problem, good.number) == (True, 2)
    assert peak < 30 << 20


@pytest.mark.parametrize("text", [json.dumps(EVENTS[-1], indent=2), json.dumps(EVENTS)])
def test_json_that_is_not_json_lines_is_told_how_to_become_so(file, text):
    first = next(read_events(file(text.encode())))
    assert isinstance(first, BadLine)
    assert "jq -c" in first.problem

"""Every reader gives the same result however its file was saved, and never crashes."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.model.errors import BerthError
from berth.wire.codec import encode
from berth.wire.events import decode_event

FIRST, SECOND = datetime(2024, 3, 1, 9, 30, tzinfo=UTC), datetime(2024, 3, 14, 17, 5, 9, tzinfo=UTC)

# A header or None, the delimiter, and rows. Floats and dates are spelled anew by each form.
TABLES = {
    "csv": (
        ["id", "queue", "submit", "runtime", "cpu", "gpu"],
        ",",
        [["a", "büro", FIRST, 1200, 1.125, 0], ["b", "lab", SECOND, 90.5, 4, 0.5]],
    ),
    "sacct": (
        ["JobID", "Account", "Submit", "Start", "Elapsed", "NCPUS", "AllocTRES"],
        "|",
        [
            ["7", "büro", FIRST, FIRST, "00:20:00", 4, "cpu=4,mem=62.50G,node=1"],
            ["8_1", "lab", SECOND, SECOND, "1-00:00:01", 2, "cpu=2,gres/gpu=1"],
        ],
    ),
    "pods": (
        [
            *("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec"),
            *("creation_time", "deletion_time", "scheduled_time"),
        ],
        ",",
        [
            ["p0", 12000, 16384, 1, 460, "T4|A10", 0, 12537496, 0],
            ["p1", 500, 1024, 0, 0, "", 4270, 12902.5, 4271],
        ],
    ),
    "nodes": (
        ["sn", "cpu_milli", "memory_mib", "gpu", "model"],
        ",",
        [["n0", 32000, 262144.5, 0, ""], ["n1", 96000, 1048576, 8, "T4"]],
    ),
    "swf": (
        None,
        " ",
        [
            [1, 1599850, 5, 3477, 4, 12.5, -1, 4, 5400, -1, 1, 12, 12, -1, -1, -1, -1, -1],
            [2, 1600022, 0, 248.5, 25, -1, -1, 25, 3600, -1, 1, 13, 13, -1, -1, -1, -1, -1],
        ],
    ),
}
GENERATOR = """\
cohorts:
  - className: büro
    count: 2
    queuesSets:
    - {className: cq, count: 2, nominalQuota: 4, workloadsSets: [{count: 2, creationIntervalMs: 10,
       workloads: [{className: small, runtimeMs: 20, priority: 1, request: 500m}]}]}
"""
NODE_LINES = "".join(
    json.dumps({"type": "node.stats", "node": name, "capacity": {"cpu": 4}}) + "\n" for name in "ab"
)


def render(kind, *, delimiter=None, heading=str, number=str, date=None, quoting=csv.QUOTE_MINIMAL):
    header, own_delimiter, rows = TABLES[kind]

    def spell(cell):
        if isinstance(cell, datetime):
            return date(cell) if date else f"{cell:%Y-%m-%dT%H:%M:%S}"
        return cell if isinstance(cell, str) else number(cell)

    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter or own_delimiter, lineterminator="\n", quoting=quoting
    )
    if header:
        writer.writerow(map(heading, header))
    else:
        text.write(heading("; MaxProcs: 100") + "\n")
    writer.writerows([spell(cell) for cell in row] for row in rows)
    return text.getvalue()


def clean(kind):
    return {"generator": GENERATOR, "node lines": NODE_LINES}.get(kind) or render(kind)


def read(kind, data, tmp_path):
    file = tmp_path / "file"
    file.write_bytes(data if isinstance(data, bytes) else data.encode())
    if kind.startswith("node"):
        return read_nodes(file)
    source = read_source(file)
    return source.jobs, source.config, len(source.skipped)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


KINDS = [*TABLES, "generator", "node lines"]
SAVED = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big end, no mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "no last newline": str.rstrip,
}
LAID_OUT = {
    "semicolons, decimal commas": {"delimiter": ";", "number": lambda n: str(n).replace(".", ",")},
    "semicolons, decimal points": {"delimiter": ";"},
    "commas, decimal commas": {"delimiter": ",", "number": lambda n: str(n).replace(".", ",")},
    "thousands by commas": {"delimiter": ",", "number": lambda n: f"{n:,}"},
    "thousands by points": {"delimiter": ";", "number": german},
    "thousands by spaces": {"delimiter": ";", "number": lambda n: f"{n:,}".replace(",", "\u00a0")},
    "tabs": {"delimiter": "\t"},
    "all quoted": {"delimiter": ",", "quoting": csv.QUOTE_ALL},
    "upper case": {"heading": str.upper},
    "title case with spaces": {"heading": lambda name: name.replace("_", " ").title() + " "},
}
DATES = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"),
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%m/%d/%y %H:%M:%S", "%d-%b-%Y %H:%M:%S"),
    *("%B %d, %Y %H:%M:%S", "%a %b %d %H:%M:%S UTC %Y"),
    lambda moment: str(int(moment.timestamp())),
    lambda moment: str(int(moment.timestamp()) * 1000),
    lambda moment: moment.astimezone(timezone(timedelta(hours=-7))).isoformat(),
]


@pytest.mark.parametrize("kind", KINDS)
def test_the_clean_files_are_read_whole(kind, tmp_path):
    result = read(kind, clean(kind), tmp_path)
    if kind.startswith("node"):
        assert len(result) == 2
    else:
        assert (len(result[0]), result[2]) == (8 if kind == "generator" else 2, 0)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("kind", KINDS)
def test_however_it_was_saved(kind, form, tmp_path):
    assert read(kind, SAVED[form](clean(kind)), tmp_path) == read(kind, clean(kind), tmp_path)


@pytest.mark.parametrize("form", LAID_OUT)
@pytest.mark.parametrize("kind", TABLES)
def test_however_it_was_laid_out(kind, form, tmp_path):
    expected = read(kind, clean(kind), tmp_path)
    assert read(kind, render(kind, **LAID_OUT[form]), tmp_path) == expected


@pytest.mark.parametrize("title", ["Jobs of March, by queue\n\n", "sep=,\n", 'The "lab;;;\n,,,\n'])
@pytest.mark.parametrize("kind", TABLES)
def test_title_rows_and_empty_cells(kind, title, tmp_path):
    text = title + render(kind, delimiter=",").replace("\n", ",,\n") + ",,,,\n"
    assert read(kind, text, tmp_path) == read(kind, clean(kind), tmp_path)


@pytest.mark.parametrize("spelling", DATES)
@pytest.mark.parametrize("kind", ["csv", "sacct"])
def test_date_spellings(kind, spelling, tmp_path):
    text = render(kind, date=spelling if callable(spelling) else lambda d: d.strftime(spelling))
    assert read(kind, text, tmp_path) == read(kind, clean(kind), tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit,runtime,cpu\n01/02/2024,5,1\n", r":2: submit '01/02/2024' .*day or the month"),
        ("submit,runtime,cpu\n13/02/2024,5,1\n02/13/2024,5,1\n", ":3: .*month first, unlike"),
        ('submit,runtime,cpu\n0,"1,234",1\n', ":2: runtime '1,234' .*thousands mark"),
        ("submit;runtime;cpu\n0;1.234;1\n", ":2: runtime '1.234' .*thousands mark"),
        ("submit,runtime,cpu\n0,1:30,1\n", "hours and minutes, or minutes and seconds"),
        ("submit,runtime,cpu\n45352.39583,1,1\n", ":2: submit .*a spreadsheet's date"),
        ("submit,runtime,cpu,CPU\n0,1,1,2\n", "two columns are called"),
        ('submit,runtime,cpu,id\n0,1,1,"a\n1,1,1,b\n', ":2: a quotation mark is never closed"),
        ("submit,runtime,cpu\n2024-03-01 09:00 CST,5,1\n", "1 whose submit is not a time"),
        ("submit,runtime,cpu\nMarch 3,5,1\n", "1 whose submit is not a time"),
        ("submit,runtime,cpu\n0,1,5,1\n", "more cells than columns"),
        ("id,runtime,cpu\na,1,1\n", ":1: .*lacks submit"),
        ("id,submit,cpu\na,1,1\n", "needs the column runtime"),
        ("1|a|2024-01-01T00:00:00|00:01:00|4\n", "give --columns"),
        ("  JobID   Elapsed\n------- ---------\n      1  00:00:01\n", "--parsable2"),
        ('{"type": "tick"}\n', "no usable jobs"),
        ("Dear reader\n", "no known source"),
        ("\n", "empty"),
    ],
)
def test_what_cannot_be_read_names_the_cause(text, message, tmp_path):
    with pytest.raises(BerthError, match=message):
        read("csv", text, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_give_valid_events_or_a_message(kind, tmp_path):
    rng = random.Random(kind)
    pieces = [
        *b'- , ; | " . : = / 0 -1 1e99 1e-99 nan \n \x00 \xff \xc2\xb2 \xd9\xa3 [ { K'.split(b" "),
        b"9" * 19,
        b"9" * 5000,
    ]
    outcomes = set()
    for _ in range(400):
        data = bytearray(clean(kind).encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice((0, 0, 1, 4))] = rng.choice(pieces)
        try:
            result = read(kind, bytes(data), tmp_path)
        except BerthError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for event in result if kind.startswith("node") else [job.submission for job in result[0]]:
            assert decode_event(encode(event)) == event
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("queue", "encoding"), [("büro", "cp1252"), ("физика", "cp1251"), ("实验室", "gbk")]
)
def test_a_code_page_is_read_and_named(queue, encoding, tmp_path):
    (tmp_path / "file").write_bytes(f"queue,submit,runtime,cpu\n{queue},0,1,1\n".encode(encoding))
    source = read_source(tmp_path / "file")
    assert list(source.config.queues) == [queue]
    assert source.notes[0].startswith("It is not UTF-8, and is read as ")

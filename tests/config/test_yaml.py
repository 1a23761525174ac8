from decimal import Decimal

import pytest

from berth.importers.text import FileError
from berth.importers.yaml_documents import parse_documents


def read(text):
    (document,) = parse_documents("f.yaml", text + "\n")
    return document


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(
            (text, text)
            for text in ("no", "on", "None", "010", "0x10", "1:30", "2026-01-01", ".inf")
        ),
        ("", None),
        ("~", None),
        ("True", True),
        ("'true'", "true"),
        ("!!str 5", "5"),
        ("-7", -7),
        ("1_000_000", 10**6),
        ("1e3", Decimal(1000)),
        ("0.1000000000000000000001", Decimal("0.1000000000000000000001")),
    ],
)
def test_only_null_booleans_and_decimal_numbers_are_not_text(written, value):
    found = read(f"a: {written}").value["a"]
    assert (found, type(found)) == (value, type(value))


def test_keys_are_text_as_written():
    assert list(read("{1: a, 1.10: b, true: c, null: d}").value) == ["1", "1.10", "true", "null"]


def test_anchors_and_merges_keep_their_lines():
    document = read("base: &b\n  x: 1\n  y: 1.10\nother:\n  x: 2\n  <<: *b")
    assert document.value["other"] == {"x": 2, "y": Decimal("1.1")}
    assert [document.line(("other", key)) for key in ("x", "y", "missing")] == [5, 3, 4]
    assert document.spelling(("other", "y")) == "1.10"


def test_json_is_exact_and_has_lines_too():
    document = read('{\n\t"a": [\n\t\t1,\n\t\t0.1]}')
    assert document.value == {"a": [1, Decimal("0.1")]}
    assert document.place(("a", 1)) == "f.yaml:4"
    assert [document.line(at) for at in ((), ("a", 2), ("a", 0, "b"))] == [1, 2, 3]


def test_empty_documents_are_left_out():
    documents = parse_documents("f.yaml", "---\n# nothing\n---\na: 1\n---\nb: 2\n---\n")
    assert [(d.value, d.line()) for d in documents] == [({"a": 1}, 4), ({"b": 2}, 6)]


def bomb(form):
    levels = (f"l{n + 1}: &l{n + 1} " + form % ", ".join([f"*l{n}"] * 9) for n in range(30))
    return "l0: &l0 {a: b}\n" + "\n".join(levels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: 'a' is already on line 1"),
        ('{"a": 1,\n "a": 2}', "f.yaml:2: 'a' is already on line 1"),
        ("a:\n\tb: 1", "f.yaml:2: .* tabs"),
        ("a:\n\xa0\xa0b: 1", "f.yaml:2: .* no-break space"),
        ("a:\xa01\nb: 1", "f.yaml:1: .* no-break space"),
        ("```yaml\na: 1\n```", "f.yaml:1: .* fence"),
        ('// pool\n{"a": 1}', "f.yaml:1: a comment must start with #"),
        ("a: [1\nb: 2", "f.yaml:2: not valid YAML"),
        ('{"a": 1\n "b": 2}', "f.yaml:2: not valid YAML or JSON"),
        ("a: 1\nb: \x07", "f.yaml:2: the character U\\+0007"),
        ("a: &a [*a]", "would never end"),
        ("a: *b", "has no anchor"),
        ("a: {{ .Values.a }}", "template"),
        ("a: !!python/object:os.system x", "not supported"),
        ("<<: 1", "takes a mapping"),
        (bomb("[%s]"), "aliases expand"),
        (bomb("{<<: [%s]}"), "aliases expand"),
        ("a: " + "[" * 100_000, "limit of 64"),
        ("[" * 100_000 + "]" * 100_000, "limit of 64"),
        ("l0: &l0 []\n" + "\n".join(f"l{n + 1}: &l{n + 1} [*l{n}]" for n in range(70)), "of 64"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(FileError, match=message):
        read(text)


def test_brackets_in_a_comment_or_a_string_are_no_nesting():
    assert read("{a: '" + "[" * 70 + "'} # " + "{" * 70).value == {"a": "[" * 70}

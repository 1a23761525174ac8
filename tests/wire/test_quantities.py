import math
from decimal import Decimal
from fractions import Fraction

import pytest

from berth.model.quantity import Resources, format_amount, parse_quantity
from berth.wire.codec import decoder, encode
from tests.support.fuzzing import trials

FACTORS = {"": 1, "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
FACTORS |= {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
FACTORS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
FACTORS |= {"e3": 1000, "E-2": Fraction(1, 100), "e+0": 1}


@pytest.mark.parametrize(
    ("quantity", "milli"),
    [
        (2, 2000),
        (0.1, 100),
        (Decimal("1.0005"), 1001),
        ("500m", 500),
        ("1n", 1),
        (".5", 500),
        (" +2 ", 2000),
        ("-0", 0),
        ("1e3", 10**6),
        ("1E", 10**21),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("1e-999999", 1),
        ("0e999999", 0),
        (2**63, 2**63 * 1000),
        ("8Ei", 2**63 * 1000),
    ],
)
def test_amounts_round_up_to_thousandths(quantity, milli):
    assert parse_quantity(quantity) == milli


@pytest.mark.parametrize(
    ("quantities", "cause"),
    [
        ([-4, "-1m", -0.001], "negative"),
        ([2**63 + 1, "8.001Ei", "10E", "1e999999", 1e300, 10**5000], r"limit of 2\^63"),
        (["", ".", "16GB", "1K", "1 Gi", "1,5", "0x10", "\u0663", math.nan, "1" * 200], "not an"),
        ([True, None, [1], {}], "a number or a string"),
    ],
    ids=["negative", "huge", "misspelt", "other types"],
)
def test_what_is_no_amount_is_refused_with_its_cause(quantities, cause):
    for quantity in quantities:
        with pytest.raises(ValueError, match=cause):
            parse_quantity(quantity)


def test_amounts_agree_with_exact_fractions_and_survive_every_output():
    read = decoder(Resources, own=False)
    for rng in trials(2000):
        number = f"{rng.randrange(10 ** rng.randint(1, 12))}.{rng.randrange(10**6):06}"
        unit = rng.choice(list(FACTORS))
        exact = math.ceil(Fraction(number) * FACTORS[unit] * 1000)
        if exact > 2**63 * 1000:
            with pytest.raises(ValueError, match="limit"):
                parse_quantity(number + unit)
            continue
        assert parse_quantity(number + unit) == exact
        assert parse_quantity(format_amount(exact)) == exact
        assert read(encode(Resources({"cpu": exact}))) == {"cpu": exact}


def test_any_text_is_an_amount_within_the_limit_or_a_value_error():
    accepted = 0
    for rng in trials(5000):
        text = "".join(rng.choices("0019999..eE+-mkKMGi _", k=rng.randint(0, 12)))
        try:
            milli = parse_quantity(text)
        except ValueError:
            continue
        assert 0 <= milli <= 2**63 * 1000, text
        accepted += 1
    assert accepted > 100

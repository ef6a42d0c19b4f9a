"""Fit the polynomials of the maths routines, and write minijax/backends/llvm/coefficients.py.

Each polynomial interpolates its function at Chebyshev nodes, which is within a fraction of a bit of
the best possible. Run it from the root of the repository.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 120
TARGET = Path("minijax/backends/llvm/coefficients.py")
HALF_LN2 = mp.log(2) / 2 * mp.mpf("1.001")
EIGHTH_TURN = mp.mpf("0.79")  # a little over pi / 4
LOG_LIMIT = (3 - 2 * mp.sqrt(2)) ** 2 * mp.mpf("1.001")


def odd_tail(function):
    """P with function(x) = x + x**3 * P(x**2)."""
    return lambda z: (function(mp.sqrt(z)) - mp.sqrt(z)) / mp.sqrt(z) ** 3


def scaled_erfc(t, centre=3):
    x = centre * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


# Name, what it approximates, the function, its interval, and the terms for float32 and float64.
FITS = [
    (
        "EXP",
        "exp(r) = 1 + r + r**2 * P(r)",
        lambda r: (mp.expm1(r) - r) / r**2 if abs(r) > 1e-40 else mp.mpf(0.5),
        (-HALF_LN2, HALF_LN2),
        (6, 11),
    ),
    ("ATANH", "atanh(s) = s + s**3 * P(s**2)", odd_tail(mp.atanh), (0, LOG_LIMIT), (3, 8)),
    (
        "ATANH_TAIL",
        "atanh(s) = s + s**3 / 3 + s**5 * P(s**2)",
        lambda z: (odd_tail(mp.atanh)(z) - mp.mpf(1) / 3) / z,
        (0, LOG_LIMIT),
        (0, 9),
    ),
    ("SIN", "sin(r) = r + r**3 * P(r**2)", odd_tail(mp.sin), (0, EIGHTH_TURN**2), (4, 7)),
    (
        "COS",
        "cos(r) = 1 + r**2 * (-1/2 + r**2 * P(r**2))",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        (0, EIGHTH_TURN**2),
        (3, 6),
    ),
    ("TAN", "tan(r) = r + r**3 * P(r**2)", odd_tail(mp.tan), (0, EIGHTH_TURN**2), (0, 15)),
    ("ATAN", "atan(r) = r + r**3 * P(r**2)", odd_tail(mp.atan), (0, 1), (9, 21)),
    ("TANH", "tanh(x) = x + x**3 * P(x**2)", odd_tail(mp.tanh), (0, mp.mpf("0.625") ** 2), (5, 11)),
    (
        "ERF",
        "erf(x) = x + x * P(x**2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        (0, 1),
        (7, 12),
    ),
    (
        "LOG_ERFC",
        "log(erfc(x)) = P(x - 1) - x**2",
        lambda u: mp.log(mp.erfc(u + 1)) + (u + 1) ** 2,
        (0, mp.mpf("2.4")),
        (9, 0),
    ),
    (
        "ERFC",
        "erfc(x) = exp(-x**2) * (1 + P((x - 3) / (x + 3))) / (1 + 2 * x)",
        lambda t: scaled_erfc(t) - 1,
        (-1, mp.mpf("0.81")),
        (0, 25),
    ),
    (
        "ERFC_EXPONENT",
        "erfc(x) = exp(P((x - 1.5) / (x + 1.5)) - x**2) / (1 + 2 * x)",
        lambda t: mp.log(scaled_erfc(t, 1.5)),
        (-1, mp.mpf("0.742")),
        (13, 0),
    ),
]


def fit(function, interval, terms):
    return [float(c) for c in reversed(mp.chebyfit(function, interval, terms))]


def parts(value, bits, count):
    """Floats of this precision whose sum is close to the value."""
    found = []
    for _ in range(count):
        with mp.workprec(bits):
            part = +value
        found.append(float(part))
        value -= part
    return found


def main():
    lines = [
        '"""Constants of the maths routines, written by tools/fit_maths.py.',
        "",
        "Polynomials list their lowest power first. Each table is keyed by the bits of the dtype.",
        '"""',
        "",
        "# fmt: off",
    ]

    def table(name, comment, rows):
        lines.extend(["", f"# {comment}", f"{name} = {{"])
        for bits, numbers in rows.items():
            lines.append(f"    {bits}: (")
            for start in range(0, len(numbers), 3):
                lines.append("        " + " ".join(f"{n!r}," for n in numbers[start : start + 3]))
            lines.append("    ),")
        lines.append("}")

    for name, comment, function, interval, terms in FITS:
        table(name, comment, {b: fit(function, interval, n) for b, n in zip((32, 64), terms) if n})
    for name, value, count in (("PI", +mp.pi, 3), ("LN2", mp.log(2), 2)):
        comment = f"{name.lower()} as a sum, each part holding what the ones before it left"
        table(name, comment, {32: parts(value, 24, count), 64: parts(value, 53, count)})
    with mp.workprec(1400):
        digits = int(mp.floor(mp.mpf(2) ** 1162 / mp.pi))
    words = [f"0x{digits >> 64 * n & 2**64 - 1:016x}," for n in range(21)]
    lines += ["", "# floor(2**1162 / pi), lowest word first", "INVERSE_PI_WORDS = ("]
    lines += ["    " + " ".join(words[start : start + 4]) for start in range(0, len(words), 4)]
    TARGET.write_text("\n".join([*lines, ")", ""]))


if __name__ == "__main__":
    main()

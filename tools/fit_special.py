"""Fit the polynomials of the special functions, and print the module that holds them.

    python tools/fit_special.py > minijax/composites/special_coefficients.py

Each interpolates its function at Chebyshev nodes, with the least degree that keeps the relative
error under half a unit in the last place.
"""

import mpmath as mp

mp.mp.dps = 50
TOLERANCE = {4: mp.mpf(2) ** -24, 8: mp.mpf(2) ** -53}
TAIL_END = {4: 16, 8: 37}
HEADER = '''"""Polynomials for the special functions, printed by tools/fit_special.py.

Tables are indexed by the size of the float in bytes. A polynomial is its centre c and the
coefficients of (x - c)**0, (x - c)**1 and so on.
"""

Polynomial = tuple[float, tuple[float, ...]]

# fmt: off'''


def fit(function, low, high, size):
    centre = float(mp.nstr((low + high) / 2, 3))
    interval = [mp.mpf(low) - centre, mp.mpf(high) - centre]
    checks = [(t, function(t + centre)) for t in mp.linspace(*interval, 62)]
    for count in range(3, 40):
        fitted = mp.chebyfit(lambda t: function(t + centre), interval, count)
        if max(abs(mp.polyval(fitted, t) / value - 1) for t, value in checks) < TOLERANCE[size]:
            return centre, fitted[::-1]
    raise ArithmeticError(f"No polynomial fits between {low} and {high}.")


def erf_inv_ratio(w):
    """erf_inv(x) / x, where w = -log(1 - x**2)."""
    x = mp.sqrt(-mp.expm1(-w))
    if w < 40:
        return mp.erfinv(x) / x
    log_complement = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_complement, mp.sqrt(w)) / x


def text(polynomial, size, indent):
    centre, coefficients = polynomial
    numbers = [repr(float(c if size == 8 else mp.nstr(c, 9))) + "," for c in coefficients]
    step = 3 if size == 8 else 5
    lines = [" ".join(numbers[i : i + step]) for i in range(0, len(numbers), step)]
    return f"({centre}, (\n" + "".join(f"{indent}    {line}\n" for line in lines) + f"{indent}))"


def print_table(name, comment, make):
    print(f"\n# {comment}\n{name}: dict[int, Polynomial] = {{")
    for size in TOLERANCE:
        print(f"    {size}: {text(fit(*make(size), size), size, '    ')},")
    print("}")


def main():
    print(HEADER)
    print_table(
        "LGAMMA",
        "lgamma(2 + r) / r, for |r| <= 1/2.",
        lambda size: (
            lambda r: mp.loggamma(2 + r) / r if abs(r) > 1e-25 else mp.psi(0, 2),
            -0.5,
            0.5,
        ),
    )
    print_table(
        "ERF_INV_CENTRE",
        "erf_inv(x) / x in w = -log(1 - x**2), for w < 5.",
        lambda size: (erf_inv_ratio, 1e-20, 5),
    )
    print_table(
        "ERF_INV_TAIL",
        "The same in sqrt(w), up to w = 16 for float32 and 37 for float64, where x rounds to 1.",
        lambda size: (lambda s: erf_inv_ratio(s * s), mp.sqrt(5), mp.sqrt(TAIL_END[size])),
    )
    print_table(
        "ERF_INV_FAR",
        "The same over sqrt(w), in log(w), from there to where exp(-w) underflows.",
        lambda size: (
            lambda v: erf_inv_ratio(mp.exp(v)) / mp.exp(v / 2),
            mp.log(TAIL_END[size]),
            mp.log({4: 104, 8: 745}[size]),
        ),
    )


if __name__ == "__main__":
    main()

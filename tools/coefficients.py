"""Derive the constants of the elementary functions, and print them as Rust source.

python tools/coefficients.py > crates/arbelos-ir/src/elementary/coefficients.rs
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mpmath import mp, mpf

mp.dps = 80

Curve = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A polynomial in `variable(x)` that is close to `target(x)` on an interval.

    `weight` turns an error in the polynomial into the relative error of the finished function.
    """

    name: str
    meaning: str
    terms: int
    interval: tuple[mpf, mpf]
    target: Curve
    weight: Curve
    variable: Curve = lambda x: x

    def solve(self) -> tuple[list[float], mpf]:
        """Return the coefficients, lowest degree first, and the largest weighted error."""
        start, end = self.interval
        count = 6 * self.terms
        angles = [mp.pi * (k + mpf(0.5)) / count for k in range(count)]
        points = [(start + end + (end - start) * mp.cos(angle)) / 2 for angle in angles]
        degrees = range(self.terms - 1, -1, -1)
        rows = [[self.weight(x) * self.variable(x) ** k for k in degrees] for x in points]
        goals = [self.weight(x) * self.target(x) for x in points]

        # Lawson's iteration: least squares, stressing the worst points more each time.
        stress = [mpf(1)] * count
        fits = []
        for _ in range(8):
            solution = rounded_least_squares(rows, goals, stress)
            errors = [abs(mp.fdot(r, solution) - g) for r, g in zip(rows, goals, strict=True)]
            stress = [s * mp.sqrt(e / max(errors)) for s, e in zip(stress, errors, strict=True)]
            fits.append((solution[::-1], max(errors)))
        return min(fits, key=lambda fit: fit[1])


def rounded_least_squares(
    rows: list[list[mpf]], goals: list[mpf], stress: list[mpf]
) -> list[float]:
    """Solve in doubles, last unknown first, so that the others make up for each rounding."""
    system = [[s * a for a in [*r, g]] for r, g, s in zip(rows, goals, stress, strict=True)]
    _, triangle = mp.qr(mp.matrix(system), mode="skinny")
    size = len(rows[0])
    solution = [0.0] * size
    for i in reversed(range(size)):
        known = mp.fsum(triangle[i, j] * solution[j] for j in range(i + 1, size))
        solution[i] = float((triangle[i, size] - known) / triangle[i, i])
    return solution


def digamma_root() -> mpf:
    """Return the positive zero of the digamma function."""
    return mp.findroot(mp.digamma, 1.5)


def fits() -> Iterator[Fit]:
    """Yield every polynomial. Some intervals have a margin for rounding in the reduction."""
    half = mp.ln2 / 2 * 1.0001
    yield Fit(
        "EXP",
        "`exp(x) = 1 + x + x² P(x)` for `|x| ≤ ln(2)/2`",
        10,
        (-half, half),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
    )
    yield Fit(
        "EXP2",
        "`2^x = 1 + x P(x)` for `|x| ≤ 1/2`",
        11,
        (mpf(-0.5), mpf(0.5)),
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
    )
    yield Fit(
        "EXPM1",
        "`expm1(x) = x + x² P(x)` for `|x| ≤ ln(2)/2`",
        11,
        (-half, half),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
    )

    def odd(name: str, function: Curve, terms: int, end: mpf, bound: str) -> Fit:
        return Fit(
            name,
            f"`{name.lower()}(x) = x + x³ P(x²)` for `|x| ≤ {bound}`",
            terms,
            (mpf(0), end**2),
            lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
            lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        )

    eighth_turn = mp.pi / 4 + 0.0005
    yield odd("TANH", mp.tanh, 6, half / 2, "ln(2)/4")
    yield odd("ASIN", mp.asin, 13, mpf(0.5), "1/2")
    yield odd("ATAN", mp.atan, 12, mpf(0.5), "1/2")
    yield odd("SIN", mp.sin, 6, eighth_turn, "π/4")
    yield Fit(
        "COS",
        "`2 cos(x) = 2 - x² + x⁴ P(x²)` for `|x| ≤ π/4`",
        6,
        (mpf(0), eighth_turn**2),
        lambda z: (2 * mp.cos(mp.sqrt(z)) - 2 + z) / z**2,
        lambda z: z**2 / (2 * mp.cos(mp.sqrt(z))),
    )

    ratio = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.0001
    yield Fit(
        "LOG",
        "`2 atanh(x) = 2x + x³ P(x²)` for `|x| ≤ 3 - √8`",
        7,
        (mpf(0), ratio**2),
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
    )
    yield Fit(
        "LOG_PRECISE",
        "`2 atanh(x/2) = x + x³/12 + x⁵ P(x²)` for `|x/2| ≤ 3 - √8`",
        7,
        (mpf(0), 4 * ratio**2),
        lambda z: (2 * mp.atanh(mp.sqrt(z) / 2) / mp.sqrt(z) - 1 - z / 12) / z**2,
        lambda z: z**2,
    )

    yield Fit(
        "ERF",
        "`erf(x) = x + x P(x²)` for `|x| ≤ 1`",
        13,
        (mpf(0), mpf(1)),
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    )

    def scaled_erfc(t: mpf) -> mpf:
        x = 4 * t / (1 - t)
        return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)

    yield Fit(
        "ERFC",
        "`(1 + 2x) exp(x²) erfc(x) = 1 + t P(t - 3/8)` for `t = x/(x + 4)`, `0 ≤ x ≤ 28`",
        22,
        (mpf(0), mpf(28) / 32),
        lambda t: (scaled_erfc(t) - 1) / t,
        lambda t: t / scaled_erfc(t),
        lambda t: t - 0.375,
    )

    yield Fit(
        "LOG_GAMMA",
        "`log Γ(2 + x) = x (1 + x) P(x)` for `-3/4 ≤ x ≤ 1/4`",
        21,
        (mpf(-0.75), mpf(0.25)),
        lambda x: mp.loggamma(2 + x) / (x + x**2),
        lambda x: (x + x**2) / mp.loggamma(2 + x),
    )

    def stirling(z: mpf) -> mpf:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    yield Fit(
        "LOG_GAMMA_LARGE",
        "`log Γ(x) = (x - 1/2) log(x) - x + log(2π)/2 + P(1/x²)/x` for `x ≥ 7`",
        6,
        (mpf(0), mpf(1) / 49),
        stirling,
        lambda z: mp.sqrt(z) / mp.loggamma(1 / mp.sqrt(z)),
    )

    root = digamma_root()

    def digamma_factor(t: mpf) -> mpf:
        x = (2 + 4 * t) / (1 - t)
        return x * mp.digamma(x) / (x - root)

    yield Fit(
        "DIGAMMA",
        "`ψ(x) = (1 - root/x) P((x - 2)/(x + 4))` for `0 ≤ x ≤ 8`",
        28,
        (mpf(-0.5), mpf(0.5)),
        digamma_factor,
        lambda t: 1 / digamma_factor(t),
    )
    yield Fit(
        "DIGAMMA_LARGE",
        "`ψ(x) = log(x) - 1/(2x) + P(1/x²)/x²` for `x ≥ 8`",
        6,
        (mpf(0), mpf(1) / 64),
        lambda z: (mp.digamma(1 / mp.sqrt(z)) + mp.log(z) / 2 + mp.sqrt(z) / 2) / z,
        lambda z: z / mp.digamma(1 / mp.sqrt(z)),
    )


def parts(number: mpf, count: int) -> list[float]:
    """Split a number into doubles, each the rounding of what the earlier ones leave."""
    found: list[float] = []
    for _ in range(count):
        found.append(float(number - mp.fsum(found)))
    return found


def print_array(name: str, meaning: str, items: list[float] | list[str], kind: str = "f64") -> None:
    """Print a documented Rust array, three items to a line."""
    print(f"\n/// {meaning}\npub const {name}: [{kind}; {len(items)}] = [")
    for start in range(0, len(items), 3):
        print("   ", *(f"{item}," for item in items[start : start + 3]))
    print("];")


def main() -> None:
    """Print the Rust module."""
    print("//! Printed by `tools/coefficients.py`. Polynomials start at their constant term, and a")
    print("//! number given in parts is their sum.")
    print("#![allow(clippy::approx_constant)]")
    for name, meaning, number, count in [
        ("LN_2", "`ln(2)`", mp.ln2, 2),
        ("LOG2_E", "`1/ln(2)`", 1 / mp.ln2, 2),
        ("LOG10_E", "`1/ln(10)`", 1 / mp.ln10, 2),
        ("TWELFTH", "`1/12`", mpf(1) / 12, 2),
        ("HALF_PI", "`π/2`", mp.pi / 2, 3),
        ("STIRLING", "`(log(2π) - 1)/2`", (mp.log(2 * mp.pi) - 1) / 2, 1),
        ("DIGAMMA_ROOT", "The positive zero of `ψ`", digamma_root(), 2),
    ]:
        print_array(name, f"{meaning}.", parts(number, count))

    bernoulli = [float(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, 10)]
    print_array("EULER_MACLAURIN", "`B(2k)/(2k)!` from `k = 1`.", bernoulli)

    with mp.workprec(1400):
        bits = int(mp.ldexp(2 / mp.pi, 64 * 19))
    words = [f"{(bits >> 64 * k) % 2**64:#018x}" for k in reversed(range(20))]
    print_array("TWO_OVER_PI", "`2/π` in base 2⁶⁴, from its whole part on.", words, "u64")

    for fit in fits():
        coefficients, error = fit.solve()
        accuracy = f"Relative error 2^{float(mp.log(error, 2)):.1f}."
        print_array(fit.name, f"{fit.meaning}.\n/// {accuracy}", coefficients)


if __name__ == "__main__":
    main()

"""Tables for a paper, with the rules of the booktabs package. Text comes out as it was typed."""

import math
from collections.abc import Sequence

# pdfLaTeX stops at a Greek letter in text.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # which would belong to the `\\` before them
    | {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)}
    | dict.fromkeys(map(chr, range(32)), " ")
)


def text(words: object) -> str:
    r"""
    >>> print(text("50% of \\input_1"), text("β-Adam"))
    50\% of \textbackslash{}input\_1 $\beta$-Adam
    """
    return str(words).translate(_ESCAPES)


def number(value: float, is_bold: bool = False) -> str:
    r"""To three digits, or a dash if it is not finite.

    >>> print(number(0.000123456), number(85822.2, True), number(math.inf), number(48.98))
    $1.23\times10^{-4}$ {\boldmath$8.58\times10^{4}$} -- $49.0$
    """
    if not math.isfinite(value):
        return "--"
    if value == 0:
        digits = "0"
    elif 1e-2 <= abs(value) < 999.5:
        digits = f"{value:#.3g}".removesuffix(".")
    else:
        factor, exponent = f"{value:.2e}".split("e")
        digits = rf"{factor}\times10^{{{int(exponent)}}}"
    return rf"{{\boldmath${digits}$}}" if is_bold else f"${digits}$"


def tabular(comment: str, sides: str, *sections: Sequence[Sequence[str]]) -> str:
    """Sections of rows, with a rule between them, under a comment that says what they hold."""
    body = "\\midrule\n".join("".join(" & ".join(row) + " \\\\\n" for row in rows) for rows in sections)
    lead = f"% Needs \\usepackage{{booktabs}}.\n% {text(comment)}\n"
    return f"{lead}\\begin{{tabular}}{{{sides}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"

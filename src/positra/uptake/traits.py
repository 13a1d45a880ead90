"""Sex and APOE as 0 and 1, from the ways in which studies write them."""

import re

import pandas as pd

from positra.core.errors import InputError

TITLES = {"age": "Age", "sex": "Female (or the higher code)", "apoe": "APOE e4 carriers", "cdr": "CDR above 0"}
_YES = {"1", "2", "yes", "y", "true", "carrier", "positive", "pos"}
_NO = {"0", "no", "n", "false", "noncarrier", "negative", "neg"}
_SEXES = {"m": 0.0, "male": 0.0, "man": 0.0, "f": 1.0, "female": 1.0, "woman": 1.0, "w": 1.0}


def code_sex(cells: pd.Series) -> pd.Series:
    """1 for female or for the higher of two codes, and 0 for the other."""
    words = cells.map(_word, na_action="ignore")
    seen = sorted(words.dropna().unique())
    if set(seen) <= set(_SEXES):
        return words.map(_SEXES).astype(float)
    if set(seen) <= {"0", "1"} or seen == ["2"]:
        return words.astype(float).clip(upper=1)
    if len(seen) > 2 or not all(word.isdecimal() for word in seen):
        raise InputError(
            f"sex is written as {', '.join(seen[:6])}. Use M and F, or two numbers, and n/a if it is unknown."
        )
    return words.map({word: float(i) for i, word in enumerate(seen)}).astype(float)


def code_apoe(cells: pd.Series) -> pd.Series:
    """1 for a carrier of e4 and 0 for anyone else, from a genotype, a count of alleles, or yes and no."""
    words, codes = cells.map(_word, na_action="ignore"), {}
    for word in words.dropna().unique():
        if not (genotype := re.fullmatch(r"([eε]?[234]){2}", word)) and word not in _YES | _NO:
            raise InputError(
                f"APOE is written as {word!r}. Use genotypes such as 3/4, counts of e4 alleles, or yes and no."
            )
        codes[word] = float("4" in word if genotype else word in _YES)
    if set(codes) == {"1", "2"}:
        raise InputError("APOE holds only 1 and 2, which could be counts or codes. Write yes and no.")
    return words.map(codes).astype(float)


def _word(value: object) -> str:
    cell = str(value)
    return re.sub(r"[\s/_-]|[.,]0+$", "", cell.casefold()) if not cell.startswith("-") else cell

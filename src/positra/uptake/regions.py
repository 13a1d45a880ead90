"""FreeSurfer's regions, and the summary and reference regions that amyloid pipelines build from them."""

import re

from positra.core.curves import plain_name

PREFIX = "suvr_"
SUMMARY = "summary"
SUMMARY_COLUMN = PREFIX + SUMMARY

# In the order of labels 1001 to 1035, with PUP's abbreviations. Label 1004 is not cortex.
_CORTEX = """bankssts SSTSBANK  caudalanteriorcingulate CAUDANTCNG  caudalmiddlefrontal CAUDMIDFRN  - -  cuneus CUNEUS
    entorhinal ENTORHINAL  fusiform FUSIFORM  inferiorparietal INFRPRTL/INFPRTL  inferiortemporal INFRTMP/INFTMP
    isthmuscingulate ISTHMUSCNG  lateraloccipital LATOCC  lateralorbitofrontal LATORBFRN  lingual LINGUAL
    medialorbitofrontal MEDORBFRN  middletemporal MIDTMP  parahippocampal PARAHPCMPL  paracentral PARACNTRL
    parsopercularis PARSOPRCLRS  parsorbitalis PARSORBLS  parstriangularis PARSTRNGLRS  pericalcarine PERICLCRN
    postcentral POSTCNTRL  posteriorcingulate POSTCNG  precentral PRECNTRL  precuneus PRECUNEUS
    rostralanteriorcingulate ROSANTCNG  rostralmiddlefrontal ROSMIDFRN  superiorfrontal SUPERFRN
    superiorparietal SUPERPRTL  superiortemporal SUPERTMP  supramarginal SUPRAMRGNL  frontalpole FRNPOLE
    temporalpole TMPPOLE  transversetemporal TRANSTMP  insula INSULA"""
_DEEP = {  # the left and right labels, and PUP's abbreviation
    "accumbens_area": (26, 58, "ACCUMBENS"),
    "amygdala": (18, 54, "AMYGDALA"),
    "caudate": (11, 50, "CAUD"),
    "cerebellum_cortex": (8, 47, "CTX_CBLL"),
    "hippocampus": (17, 53, "HIPPOCAMPUS"),
    "pallidum": (13, 52, "PALLIDUM"),
    "putamen": (12, 51, "PUTAMEN"),
    "thalamus": (10, 49, "THALAMUS"),
}


def _atlas() -> tuple[dict[str, int], dict[str, str]]:
    labels, spellings = {}, dict.fromkeys(["TOT_CORTMEAN", "SUMMARYSUVR_WHOLECEREBNORM", SUMMARY], SUMMARY)
    for i, side in enumerate("lr"):
        for number, (name, short) in enumerate(re.findall(r"(\S+) (\S+)", _CORTEX), 1001 + 1000 * i):
            if name != "-":
                labels[region := f"ctx_{side}h_{name}"] = number
                spellings |= {f"{side}_ctx_{form}": region for form in short.split("/")}
    for i, side in enumerate(("left", "right")):
        for name, row in _DEEP.items():
            labels[region := f"{side}_{name}"] = int(row[i])
            spellings[f"{side[0]}_{row[2]}"] = region
        spellings[f"{side}_thalamus_proper"] = f"{side}_thalamus"
    spellings |= {region: region for region in labels}
    return labels, {plain_name(spelling): region for spelling, region in spellings.items()}


def _both(*left: int) -> list[int]:
    return [label + side for label in left for side in (0, 1000)]


LABELS, _SPELLINGS = _atlas()
# A summary is the plain mean of its groups, each weighted by volume.
SUMMARIES = {
    "pup": [_both(1025), _both(1027, 1028), _both(1012, 1014), _both(1015, 1030)],
    "adni": [
        _both(1003, 1012, 1014, 1018, 1019, 1020, 1027, 1028, 1032)
        + _both(1002, 1010, 1023, 1026, 1008, 1025, 1029, 1031, 1009, 1015, 1030)
    ],
}
REFERENCES = {
    "cerebellar-cortex": [8, 47],
    "whole-cerebellum": [7, 8, 46, 47],
    "whole-cerebellum-brainstem": [7, 8, 16, 46, 47],
}
USUAL_REFERENCE = {"pup": "cerebellar-cortex", "adni": "whole-cerebellum"}


def region_of(column: str) -> str | None:
    """The region that a column holds, whether Positra, FreeSurfer, ADNI or PUP named it.

    Examples
    --------
    >>> region_of("PET_fSUVR_R_CTX_INFPRTL"), region_of("LEFT_THALAMUS_PROPER_SUVR"), region_of("age")
    ('ctx_rh_inferiorparietal', 'left_thalamus', None)
    """
    return _SPELLINGS.get(re.sub(r"^(petfsuvr(rsf)?|suvr)|suvr$", "", plain_name(column)))


def region_group(column: str, summary: str = "pup") -> str:
    """Whether a column is the ``summary``, ``summary cortex``, ``other cortex``, ``subcortical`` or ``other``."""
    if (region := region_of(column)) is None or region == SUMMARY:
        return region or "other"
    if LABELS[region] < 1000:
        return "subcortical"
    return "summary cortex" if any(LABELS[region] in group for group in SUMMARIES[summary]) else "other cortex"

"""The works that methods paragraphs cite, by the words that cite them."""

_REFERENCES = {
    "Alpert et al. 2003": "Alpert NM, Badgaiyan RD, Livni E, Fischman AJ. NeuroImage 2003;19:1049-1060.",
    "Christian et al. 2010": "Christian BT, Vandehey NT, Floberg JM, Mistretta CA. J Nucl Med 2010;51:1147-1154.",
    "Ichise et al. 2003": "Ichise M, Liow JS, Lu JQ, et al. J Cereb Blood Flow Metab 2003;23:1096-1112.",
    "Kim et al. 2014": "Kim SJ, Sullivan JM, Wang S, Cosgrove KP, Morris ED. Hum Brain Mapp 2014;35:4876-4891.",
    "Lammertsma and Hume 1996": "Lammertsma AA, Hume SP. NeuroImage 1996;4:153-158.",
    "Langsrud 2005": "Langsrud O. Stat Comput 2005;15:53-60.",
    "Normandin et al. 2012": "Normandin MD, Schiffer WK, Morris ED. NeuroImage 2012;59:2689-2699.",
}


def cited_in(text: str) -> list[str]:
    """The full reference of each work that `text` cites."""
    return sorted(reference for citation, reference in _REFERENCES.items() if citation in text)

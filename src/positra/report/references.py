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
_REFERENCES |= {
    "Cunningham and Jones 1993": "Cunningham VJ, Jones T. J Cereb Blood Flow Metab 1993;13:15-23.",
    "Cunningham et al. 2010": "Cunningham VJ, Rabiner EA, Slifstein M, et al. J Cereb Blood Flow Metab 2010;30:46-50.",
    "Ichise et al. 1996": "Ichise M, Ballinger JR, Golan H, et al. J Nucl Med 1996;37:513-520.",
    "Ichise et al. 2002": "Ichise M, Toyama H, Innis RB, Carson RE. J Cereb Blood Flow Metab 2002;22:1271-1281.",
    "Innis et al. 2007": "Innis RB, Cunningham VJ, Delforge J, et al. J Cereb Blood Flow Metab 2007;27:1533-1539.",
    "Lammertsma et al. 1996": "Lammertsma AA, Bench CJ, Hume SP, et al. J Cereb Blood Flow Metab 1996;16:42-52.",
    "Logan et al. 1990": "Logan J, Fowler JS, Volkow ND, et al. J Cereb Blood Flow Metab 1990;10:740-747.",
    "Logan et al. 1996": "Logan J, Fowler JS, Volkow ND, et al. J Cereb Blood Flow Metab 1996;16:834-840.",
    "Patlak and Blasberg 1985": "Patlak CS, Blasberg RG. J Cereb Blood Flow Metab 1985;5:584-590.",
    "Patlak et al. 1983": "Patlak CS, Blasberg RG, Fenstermacher JD. J Cereb Blood Flow Metab 1983;3:1-7.",
    "Sokoloff et al. 1977": "Sokoloff L, Reivich M, Kennedy C, et al. J Neurochem 1977;28:897-916.",
    "Wu and Carson 2002": "Wu Y, Carson RE. J Cereb Blood Flow Metab 2002;22:1440-1452.",
}


def cited_in(text: str) -> list[str]:
    """The full reference of each work that `text` cites."""
    return sorted(reference for citation, reference in _REFERENCES.items() if citation in text)

"""Files in and out: NIfTI, BIDS sidecars and tables."""

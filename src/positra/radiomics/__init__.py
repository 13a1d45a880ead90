"""Features of a lesion, as the Image Biomarker Standardisation Initiative (IBSI) defines them."""

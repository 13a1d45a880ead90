"""Statistics that know nothing of PET."""

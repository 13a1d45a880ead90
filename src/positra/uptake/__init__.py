"""Uptake measures: SUV, SUVR and Centiloid."""

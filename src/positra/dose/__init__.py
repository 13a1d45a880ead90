"""Dose painting, dose-volume histograms and models of response."""

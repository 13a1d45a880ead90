"""Simulated anti-amyloid trials with mixed tracers."""

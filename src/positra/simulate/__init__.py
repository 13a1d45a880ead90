"""Scans with a known truth, from the competition between tracer and dopamine."""

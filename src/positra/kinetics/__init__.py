"""Kinetic models. Each is built once per frame schedule and input, then fitted to any number of curves."""

"""Removing the effects of tracers, scanners and sites from features."""

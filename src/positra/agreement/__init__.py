"""How well two tracers agree in the same people, under each harmonization."""

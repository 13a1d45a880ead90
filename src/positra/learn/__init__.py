"""Training networks with JAX. Importing a module of this package needs the ``learn`` extra."""

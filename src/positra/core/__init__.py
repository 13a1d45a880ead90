"""The data types, units and execution that every other package builds on."""

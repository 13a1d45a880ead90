"""The command line: one thin module per command that reads, calls and writes."""

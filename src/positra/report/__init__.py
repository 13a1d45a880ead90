"""HTML reports: one file each, with figures and a methods paragraph."""

"""Errors, spaces, records, pytrees, settings and names, which every other layer builds on."""

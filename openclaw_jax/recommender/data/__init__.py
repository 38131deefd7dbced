"""Catalogues: reading them, preparing them, and the arrays that compiled code reads."""

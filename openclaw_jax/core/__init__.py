"""Mathematics, records and plumbing that every other layer builds on."""

"""A deployment's ledger -> one DataFrame -> the sites that deserve a look."""

"""A deployment's ledger -> one DataFrame -> its alerts, sites and metrics."""

"""The one history of each site, which the rule `trust`, the alerts and the records all read."""

"""Each rule has a file of its name, with a dataclass whose fields are the rule's options."""

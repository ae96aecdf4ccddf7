"""Each step has a file of its name, with a dataclass whose fields are the step's options."""

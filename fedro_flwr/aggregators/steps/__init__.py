"""One step a file. The file's name is the step's, and a dataclass's fields are its options."""

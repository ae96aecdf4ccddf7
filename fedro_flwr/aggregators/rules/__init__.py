"""One rule a file. The file's name is the rule's, and a dataclass's fields are its options."""

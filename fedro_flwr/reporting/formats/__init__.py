"""One document in several formats. Each escapes the text, which comes from run folders."""

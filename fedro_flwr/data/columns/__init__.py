"""One column of cells, read as numbers, dates or categories."""

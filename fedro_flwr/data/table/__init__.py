"""`data=table`: from a file or a DataFrame to rows that a model can take."""

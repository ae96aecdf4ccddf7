"""How clients train and test a model: one at a time, or many as one computation."""

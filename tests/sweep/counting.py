"""A user's rule with a memory in the wrong place."""

calls = []


def rule(updates, fhat):
    calls.append(None)
    return updates[0] / len(calls)

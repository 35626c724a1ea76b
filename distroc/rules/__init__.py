"""Decision rules, each a short list of stages from scores to an action."""

"""What makes a rule good: confusion matrices, measures, objectives and constraints."""

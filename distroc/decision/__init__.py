"""Goals, constraints and operating points."""

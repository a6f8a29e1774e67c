"""What samples, statistics and `PolicyIO` all do to states and actions, in NumPy alone."""

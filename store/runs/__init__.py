"""Runs, from submission to end. `steps` decides a run's next step."""

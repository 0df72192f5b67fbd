"""Calls to the model: recording each request and outcome, and reading reports and views."""

"""Calls: their two writes, their reports and views, and their totals."""

"""Intervals, tests and measures of a fitted model."""

"""Rows and settings to one frozen `Fitted`."""

"""Figures to sentences, plots, pages and files. No statistics."""

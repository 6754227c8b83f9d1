"""Sections to files: the page, its tables, plots and thumbnails, results.json and the CSVs."""

"""A classifier on a frozen backbone's features that says how sure it is and refuses the unknown."""

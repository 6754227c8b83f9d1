"""Names, groups, splits and roles: what each row is for."""

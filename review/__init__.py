"""All work by a person: which photo to ask about next, the page, the sheet and the audit."""

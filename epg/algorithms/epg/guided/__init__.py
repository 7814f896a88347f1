"""The search for a `guided` teacher: a survey of the family, and rehearsals."""

"""Problems as clauses and as formulas of arithmetic. Nothing here solves anything."""

"""Array, table, graph and figure files, versioned records, and atomic writes."""

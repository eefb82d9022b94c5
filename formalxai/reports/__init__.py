"""One page for a reader, with all that can be said of some rows."""

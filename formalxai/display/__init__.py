"""Results for readers: the parts that a report and a notebook share, and their HTML."""

"""The searches for the nearest point with another prediction: one for each family, and a plain one for any."""

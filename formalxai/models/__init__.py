"""The forms that a model takes here, and the rules by which its margins become a prediction."""

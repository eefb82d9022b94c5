"""One importer for each library, which turns a fitted model into one of `models`, and checks the result."""

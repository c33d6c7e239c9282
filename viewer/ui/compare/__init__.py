"""The tab that compares two models."""

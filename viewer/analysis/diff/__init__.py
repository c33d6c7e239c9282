"""Compares two models: first their structure, then their weights."""

"""Activation memory over the execution order."""

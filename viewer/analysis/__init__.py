"""Pure functions from models to results."""

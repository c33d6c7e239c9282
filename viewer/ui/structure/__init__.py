"""The tree of signatures, graphs and operators."""

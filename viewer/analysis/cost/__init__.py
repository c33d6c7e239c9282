"""What a model costs to store and to run: multiply-adds, parameters and weight bytes."""

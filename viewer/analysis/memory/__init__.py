"""What a model needs in RAM, and what TFLite Micro needs to run it."""

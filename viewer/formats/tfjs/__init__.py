"""TF.js graph models and layers models."""

"""Measures how small real models fare with Baton, beside a bare prompt."""

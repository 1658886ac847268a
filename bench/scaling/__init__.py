"""Measures how Baton holds up as its load grows. Run it with bench/scale."""

"""Measures round trips through Baton and its peers. Run it with bench/compare."""

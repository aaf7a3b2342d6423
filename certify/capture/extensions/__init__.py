"""Captures the launches of C++ extensions that `load` and `load_inline` build."""

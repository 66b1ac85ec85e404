"""Asking whether a change really helped: many seeds, one report, and a sweep."""

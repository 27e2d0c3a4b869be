"""Finds binary layers."""

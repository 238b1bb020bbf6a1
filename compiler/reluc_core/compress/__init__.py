"""Removing neurons from a network of several inputs or outputs, within a proved distance."""

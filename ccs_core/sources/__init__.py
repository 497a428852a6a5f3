"""Stores that the user already has, and the one mechanism that writes through to them."""

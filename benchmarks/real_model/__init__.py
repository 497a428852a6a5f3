"""A small real model meets real refusals. `make real-model` runs it."""

"""Backbones behind one interface, and the networks built on them."""

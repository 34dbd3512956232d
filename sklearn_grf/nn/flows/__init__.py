"""The flows, behind one interface."""

"""The parts of the nodewise flow: one node's axis, trend, network and distribution."""

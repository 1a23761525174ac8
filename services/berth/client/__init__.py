"""Producers' and downstream systems' side of the contract. `berth` exports the public part."""

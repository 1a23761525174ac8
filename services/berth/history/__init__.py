"""An index of the decisions in a SQLite file. It can be built again from them."""

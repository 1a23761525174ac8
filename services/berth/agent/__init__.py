"""The node agent: host stats as heartbeats and, if asked, the work placed on the node."""

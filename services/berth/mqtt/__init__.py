"""MQTT for the agent and the bridge: where the broker is, the connection, and the topics."""

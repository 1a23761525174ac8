"""The bridge between nodes on MQTT and the bus."""

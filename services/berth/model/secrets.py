"""Berth's own secrets. Others may read a payload, so no export takes these along."""

SECRET_VARIABLES = ("BERTH_TOKEN", "BERTH_MQTT", "BERTH_MQTT_PASSWORD")

"""What --kafka-config says, as arguments for aiokafka."""

from pathlib import Path
from typing import Any

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_COMPRESSIONS = ("NONE", "GZIP", "SNAPPY", "LZ4", "ZSTD")


class ClientProperties:
    """Properties that Berth has no use for are ignored."""

    def __init__(self, path: Path | None) -> None:
        self.connection: dict[str, Any] = {"client_id": "berth", "security_protocol": "PLAINTEXT"}
        self.compression: str | None = None
        if path:
            self._read(path)

    def _read(self, path: Path) -> None:
        # Imported here, since the parser is slow to load and many a pool has no such file.
        from berth.log.kafka.properties_file import PropertiesFile
        from berth.log.kafka.sasl import sasl_settings
        from berth.log.kafka.tls import tls_context

        file = PropertiesFile(path)
        self.connection["client_id"] = file.get("client.id", "berth")
        if protocol := file.choice(_PROTOCOLS, "security.protocol"):
            self.connection["security_protocol"] = protocol
            if protocol.endswith("SSL"):
                self.connection["ssl_context"] = tls_context(file)
            if protocol.startswith("SASL"):
                self.connection |= sasl_settings(file)
        elif any(name.startswith(("ssl.", "sasl.")) for name in file.values):
            raise file.error(
                "it has TLS or SASL settings, but no security.protocol, so they would go unused. "
                "Add security.protocol=SASL_SSL, or SSL."
            )
        compression = file.choice(_COMPRESSIONS, "compression.type", "compression.codec")
        if compression and compression != "NONE":
            self.compression = compression.lower()

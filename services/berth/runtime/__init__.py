"""What every service needs: logs, signals, retries, HTTP and metrics."""

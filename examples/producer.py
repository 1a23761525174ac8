"""Submit a small sweep and wait for its results: python producer.py [QUEUE]"""

import sys

from berth import BlockingClient

queue = sys.argv[1] if len(sys.argv) > 1 else "default"

with BlockingClient() as client:
    ids = client.submit_many(
        {
            "queue": queue,
            "name": f"sweep-{rate}",
            "requests": {"cpu": "500m"},
            "command": ["echo", f"training at rate {rate}"],
        }
        for rate in (0.1, 0.01, 0.001)
    )
    results = client.wait_many(ids)

for result in results:
    print(result)
sys.exit(0 if all(result.succeeded for result in results) else 1)

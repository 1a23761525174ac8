"""The guide to Kafka, followed on the services of the Compose file."""

import subprocess
import sys

from berth.log import Bus
from tests.deploy.stack import Stack
from tests.support.pages import blocks, open_shell

PAGE = "guides/kafka.md"


def test_another_kafka_client_drives_the_pool_and_a_tenant_borrows(berth, tmp_path):
    (tmp_path / "pool.yaml").write_text(blocks(PAGE, "yaml")[0])
    stack = Stack(tmp_path)
    try:
        stack.up("scheduler")
        address = stack.published(9092)
        for program in blocks(PAGE, "python"):
            local = program.replace("127.0.0.1:9092", address)
            ran = subprocess.run([sys.executable, "-c", local], capture_output=True, timeout=120)
            assert ran.returncode == 0, ran.stderr
        assert ran.stdout.decode() == blocks(PAGE, "text")[0]

        with open_shell(berth, tmp_path, Bus(f"kafka://{address}")) as shell:
            assert "vision/train" in shell.run(blocks(PAGE, "sh")[-1])
            shell.run_until("berth queues", "nvidia.com/gpu 24/16")
    finally:
        stack.down()

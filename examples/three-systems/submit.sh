#!/bin/sh
# With job.yaml, these ask for 6 CPUs of the queue's 4.
set -eu
berth submit --id on-nomad --cpu 2 \
    --selector berth/executor=nomad --toleration berth/executor -- sleep 600
berth submit --id on-agent --cpu 2 -- sleep 600

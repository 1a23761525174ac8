#!/bin/sh
# Run the pool until Ctrl-C. It finds the clusters by KUBECONFIG and NOMAD_ADDR.
# Further arguments are for the Nomad executor, such as `--driver raw_exec`.
set -eu
cluster="--capacity cpu=64,memory=256Gi"
pids=
trap 'kill $pids; wait' INT TERM
start() {
    berth "$@" &
    pids="$pids $!"
}

start scheduler --config "$(dirname "$0")/pool.yaml"
start agent --run --node agent --capacity cpu=4
start executor kubernetes --node kubernetes $cluster
start executor nomad --node nomad $cluster "$@"
wait

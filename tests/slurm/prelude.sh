# What every case may call. A case is run by bash in an empty directory, on an idle cluster.

# Print the last line of a command's errors, which is Slurm's verdict, and its status.
try() {
    "$@" 2>.errors </dev/null
    local status=$?
    tail -n 1 .errors
    echo "status $status"
}

# Repeat a test until it holds.
await() {
    local deadline=$((SECONDS + 100))
    until eval "$1"; do
        [ $SECONDS -lt $deadline ] || { echo "never: $1"; exit 1; }
        sleep 0.2
    done
}

# Until these jobs have left the queue, and accounting knows it.
finish() {
    local jobs
    jobs=$(IFS=,; echo "$*")
    await "[ -z \"\$(squeue -h -j $jobs)\" ]"
    await "accounted $jobs"
}

accounted() {
    local rows
    rows=$(sacct -nP -j "$1" -o JobName,State)
    [[ -n $rows && ! $rows =~ PENDING|RUNNING|allocation ]]
}

# Of this process: SLURM_NAME for each NAME, or that it is not set.
cat >show <<'END'
#!/bin/bash
for name; do
    name=SLURM_$name
    printf '%s ' "${name#SLURM_}=${!name-unset}"
done
echo
END
chmod +x show

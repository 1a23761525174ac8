cat >job.sh <<'END'
#!/bin/bash
#SBATCH --requeue --open-mode=append -w n1
echo "run ${SLURM_RESTART_COUNT:-0} of $SLURM_JOB_ID"
if [ -z "$SLURM_RESTART_COUNT" ]; then
    scontrol requeue $SLURM_JOB_ID
    sleep 100 &
    wait
fi
END
id=$(sbatch --parsable -o out job.sh)
await 'grep -qs REQUEUE out'
# Slurm lets it wait for two minutes.
await 'scontrol update JobId=$id StartTime=now 2>/dev/null; grep -q "run 1" out'
finish "$id"
cat out
sacct -nXP --duplicates -j "$id" -o JobID,State

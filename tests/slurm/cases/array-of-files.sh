printf 'ant\nbee\ncat\ndog\n' >samples
cat >job.sh <<'END'
#!/bin/bash
#SBATCH -a 1,3-4%1
#SBATCH -o sample_%A_%3a.log
mkdir running || echo "two at once"
sed -n "${SLURM_ARRAY_TASK_ID}p" samples
rmdir running
exit $((SLURM_ARRAY_TASK_ID == 3 ? 5 : 0))
END
id=$(sbatch --parsable -W job.sh)
echo "status $?"
finish "$id"
grep . sample_*
sacct -X -j "$id" -o JobID,State,ExitCode --parsable2
sacct -X -n -P -j "${id}_3" -o JobID,State

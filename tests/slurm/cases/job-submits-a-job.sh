cat >job.sh <<'END'
#!/bin/bash
#SBATCH -o turn-%x.out
echo "turn $1 in $SLURM_JOB_NAME"
[ "$1" = 2 ] || sbatch -J second --dependency=afterany:$SLURM_JOB_ID job.sh 2
END
sbatch -QW -J first job.sh 1
await '[ -s turn-second.out ] && [ -z "$(squeue -h)" ]'
cat turn-*

cat >job.sh <<'END'
#!/bin/bash
#SBATCH --array=1-7:3
./show ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP
echo $SLURM_JOB_ID >>numbers
END
sbatch --wait job.sh
grep . slurm-*
grep -x '[0-9]*' numbers | sort -u | wc -l

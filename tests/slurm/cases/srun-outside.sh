srun -Q -N2 -l printenv SLURMD_NODENAME | sort
srun -Q -n1 -c2 --mem=300 -J alone ./show JOB_NAME NTASKS CPUS_PER_TASK STEP_ID
srun -Q -w n1 sh -c 'echo out; echo err >&2; exit 6' >out 2>err
echo "status $?"
grep . out err | sort
printf 'b\na\n' | srun -Q sort
ls slurm-* 2>/dev/null | wc -l

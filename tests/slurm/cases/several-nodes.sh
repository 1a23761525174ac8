cat >job.sh <<'END'
#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
./show JOB_NODELIST NNODES NTASKS NTASKS_PER_NODE TASKS_PER_NODE JOB_CPUS_PER_NODE
scontrol show hostnames "$SLURM_JOB_NODELIST"
echo "master $(scontrol show hostnames | head -n 1), here $SLURMD_NODENAME"
srun ./show PROCID LOCALID NODEID NTASKS STEP_ID STEP_NODELIST GTIDS CPUS_PER_TASK | sort
srun -N2 -n2 --label printenv SLURMD_NODENAME | sort
srun --nodes=1 --ntasks=1 -w n2 ./show NNODES NTASKS STEP_NODELIST STEP_ID JOB_NODELIST
srun --distribution=cyclic -l printenv SLURMD_NODENAME | sort
END
sbatch -QW -o out job.sh
cat out

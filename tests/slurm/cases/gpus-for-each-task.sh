cat >job.sh <<'END'
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2
srun bash -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES' | sort
END
sbatch -QW -o out --gpus-per-task=1 job.sh && cat out
sbatch -QW -o out --gres=gpu:2 job.sh && cat out

cat >job.sh <<'END'
#!/bin/bash
#SBATCH -N2 -n2 -J steps
srun --output='%x_%J_%t.out' --error='%x_%s_%n.err' bash -c 'echo out $SLURM_PROCID; echo err >&2'
echo "to all" | srun -l cat | sort
seq 200000 | srun wc -l
mkdir sub && cd sub && export LATE=1 && srun -N1 -n1 bash -c 'echo $PWD $LATE'
END
sbatch -QW -o out job.sh
cat out
grep . steps_*

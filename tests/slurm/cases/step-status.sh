cat >job.sh <<'END'
#!/bin/bash
#SBATCH -N2 -n2
srun bash -c 'exit $((SLURM_PROCID * 3))'; echo "status $?"
srun -n1 -N1 -w n1 bash -c 'kill -9 $$' 2>/dev/null; echo "status $?"
srun -n1 -N1 no-such-program 2>/dev/null; echo "status $?"
srun -n9 true; echo "status $?"
srun -N3 true; echo "status $?"
srun -N3 -n3 true 2>/dev/null; echo "status $?"
srun --kill-on-bad-exit bash -c '[ $SLURM_PROCID = 1 ] && exit 4; sleep 90; echo survived' 2>/dev/null || echo ended
srun false 2>/dev/null
END
sbatch -QW -o out job.sh
echo "status $?"
cat out

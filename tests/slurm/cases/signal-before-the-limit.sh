cat >job.sh <<'END'
#!/bin/bash
#SBATCH --time=1
#SBATCH --signal=B:USR1@57
trap 'echo "saving a checkpoint"; exit 0' USR1
sleep 100 &
wait
END
sbatch -QW -o out job.sh
echo "status $?"
cat out

cat >job.sh <<'END'
#!/bin/bash
#SBATCH --nodes=2 --ntasks=4 --ntasks-per-node=2
for options in -n2 '-N1 -n2' '-N1 -n1 -r1' '-w n2' '-N1 -n1 -w n2' '-O -n6'; do
    echo "$options:" $(srun $options -l printenv SLURMD_NODENAME 2>/dev/null | sort)
done
srun -n1 true
END
sbatch -QW -o out job.sh
cat out

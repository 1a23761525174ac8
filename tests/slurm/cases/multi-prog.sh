printf '# rank, then command\n0 echo master\n1-2 echo worker %%t %%o\n' >tasks.conf
sbatch -QW -o out -N1 -n3 --wrap 'srun -l --multi-prog tasks.conf | sort'
cat out

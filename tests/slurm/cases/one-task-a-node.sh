sbatch -QW -o out -N2 --wrap './show NTASKS TASKS_PER_NODE; srun ./show PROCID NODEID NTASKS | sort'
cat out

sbatch -QW -o out --ntasks=8 --mem-per-cpu=100 --wrap './show NNODES TASKS_PER_NODE MEM_PER_CPU; srun printenv SLURMD_NODENAME | sort | uniq -c'
cat out

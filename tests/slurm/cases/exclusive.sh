sbatch -QW -o out --exclusive --mem=0 --wrap './show CPUS_ON_NODE JOB_CPUS_PER_NODE NTASKS; srun echo once'
cat out

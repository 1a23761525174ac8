cat >job.sh <<'END'
#!/bin/bash
#SBATCH --job-name=directive
#SBATCH --mem=200M
#SBATCH -c 1
#SBATCH -c 2
#SBATCH -o out
./show JOB_NAME MEM_PER_NODE CPUS_PER_TASK
END
sbatch -QW job.sh && cat out
SBATCH_JOB_NAME=variable SBATCH_MEM_PER_NODE=300M sbatch -QW job.sh && cat out
SBATCH_JOB_NAME=variable sbatch -QW -J flag --mem=50M -c3 job.sh && cat out

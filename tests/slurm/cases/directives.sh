cat >job.sh <<'END'
#!/bin/bash -e

# A comment, and a blank line, do not end them.
#SBATCH --job-name="two words"   # the name
##SBATCH --nodes=50
# SBATCH --nodes=50
#SBATCH	--cpus-per-task	2
#SBATCH --out=out --mem 2gb
#SBATCH--time=5#minutes
 #SBATCH --nodes=50
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.org
./show JOB_NAME CPUS_PER_TASK MEM_PER_NODE NNODES >shown
squeue -h -j $SLURM_JOB_ID -o %l >>shown
#SBATCH --nodes=2
END
sbatch -QW job.sh 2>/dev/null
cat shown out

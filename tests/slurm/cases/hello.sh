cat >hello.sh <<'END'
#!/bin/bash
#SBATCH --job-name=hello
#SBATCH --ntasks=1
#SBATCH --time=00:05:00
#SBATCH --mem=100M
echo "Hello from $SLURM_JOB_NAME, job $SLURM_JOB_ID, in $PWD"
echo "a complaint" >&2
END
sbatch --wait hello.sh
echo "status $?"
ls slurm-*
cat slurm-*.out

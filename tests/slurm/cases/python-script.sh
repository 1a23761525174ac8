cat >job.py <<'END'
#!/usr/bin/env python3
#SBATCH --job-name=python
#SBATCH --cpus-per-task=2
import os, sys
print(os.environ["SLURM_CPUS_PER_TASK"], sys.argv[1:], repr(sys.stdin.read()))
END
sbatch -QW -o out job.py 7
cat out

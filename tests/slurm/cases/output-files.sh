mkdir logs
sbatch -QW -J fit -o 'logs/%x-%j.out' -e 'logs/%x-%j.err' --wrap 'echo out; echo err >&2'
sbatch -QW -J fit -o 'logs/%A_%a_%4t_%n_%%.txt' --wrap 'echo odd'
sbatch -QW -e only.err --wrap 'echo out; echo err >&2'
sbatch -QW -o /dev/null --wrap 'echo lost'
grep -r . logs/*.out logs/*.err logs/*.txt only.err slurm-*

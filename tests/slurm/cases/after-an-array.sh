sweep=$(sbatch --parsable -a 0-1 --wrap 'echo $SLURM_ARRAY_TASK_ID >part$SLURM_ARRAY_TASK_ID')
each=$(sbatch --parsable -a 0-1 -d aftercorr:"$sweep" --wrap 'cp part$SLURM_ARRAY_TASK_ID copy$SLURM_ARRAY_TASK_ID')
sbatch -QW -o out -d afterok:"$each" --wrap 'cat copy*'
cat out

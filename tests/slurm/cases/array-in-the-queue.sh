id=$(sbatch --parsable --hold --array=0-5%2 -J sweep --wrap true)
squeue
squeue -h -o '%i %F %K %T'
squeue -h -r -o %i | sort
scancel "${id}_1" "${id}_[4-5]"
await '[ "$(squeue -h -r | wc -l)" = 3 ]'
squeue -h -r -o %i | sort
scancel "$id"
await '[ -z "$(squeue -h)" ]'

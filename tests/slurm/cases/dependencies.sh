first=$(sbatch --parsable -H -J first --wrap 'echo first >>order')
second=$(sbatch --parsable -J second --dependency=afterok:"$first" --wrap 'echo second >>order; exit 1')
rescue=$(sbatch --parsable -J rescue -d afternotok:"$second" --wrap 'echo rescue >>order')
last=$(sbatch --parsable -J last -d afterany:"$first:$second",afterok:"$rescue" --wrap 'echo last >>order')
await '[ "$(squeue -h -o %r | grep -c Dependency)" = 3 ]'
squeue -S i -o '%.8i %.8j %.2t %.12r %E'
scontrol release "$first"
finish "$last"
cat order

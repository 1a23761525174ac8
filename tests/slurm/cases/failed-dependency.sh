first=$(sbatch --parsable -H --wrap false)
second=$(sbatch --parsable --kill-on-invalid-dep=yes -d afterok:"$first" --wrap 'touch ran')
scontrol release "$first"
finish "$first" "$second"
sacct -X -P -j "$first,$second" -o JobID,State,NodeList
ls ran

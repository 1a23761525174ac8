for name in a b c d; do
    sbatch -Q -N1 -c4 -J $name --wrap 'touch $SLURM_JOB_NAME; sleep 100'
done
await '[ -e a -a -e b ] && [ "$(squeue -h -o %r | grep -cE "Resources|Priority")" = 2 ]'
squeue -S j -o '%j %T %r'
sacct -X -n --name a,b,c,d --state=PENDING -o JobName,State,NodeList
scancel -t PENDING
scancel --me
await '[ -z "$(squeue -h)" ]'

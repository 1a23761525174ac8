late=$(sbatch --parsable --begin=now+1hour -J late --wrap true)
dated=$(sbatch --parsable --begin=2037-03-01T22:00 -J dated -t 30 --wrap true)
held=$(sbatch --parsable -H -J held --wrap 'echo released')
await '[ "$(squeue -h -o %r | grep -c BeginTime)" = 2 ]'
squeue -S i -o '%j %T %R'
squeue -h -j "$dated" -o %S | tr -d :-
scontrol hold "$late"
squeue -h -j "$late" -o %t
scontrol release "$held"
scancel "$late" "$dated"
finish "$held"
cat "slurm-$held.out"

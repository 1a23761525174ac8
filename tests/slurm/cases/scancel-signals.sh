cat >job.sh <<'END'
#!/bin/bash
trap 'echo "script got USR1"; touch heard' USR1
srun bash -c 'trap "echo task got USR2; exit" USR2; touch ready; while :; do sleep 0.1; done' 2>/dev/null &
wait
wait
END
id=$(sbatch --parsable -o out job.sh)
await '[ -e ready ]'
scancel --batch --signal=USR1 "$id"
await '[ -e heard ]'
scancel -s USR2 "$id"
finish "$id"
cat out

cat >job.sh <<'END'
#!/bin/bash
trap 'echo "cleaning up"; exit 1' TERM
touch ready
sleep 100 &
wait
END
id=$(sbatch --parsable -w n1 -J doomed -o out job.sh)
await '[ -e ready ]'
squeue -j "$id" -o '%.8i %.9P %.8j %.2t %.6D %R'
scancel --name=doomed
finish "$id"
sort out
sacct -nXP -j "$id" -o State | sed "s/ $(id -u)$/ UID/"
squeue -h -t all -j "$id" -o '%T %t'

for limit in 30 10:30 01:30:00 2-12 1-02:03 1-00:00:01 0:05 UNLIMITED; do
    sbatch -Q -H -J "$limit" -t "$limit" --wrap true
done
squeue -S i -o '%.12j %.12l %L'
scancel -u "$USER"
await '[ -z "$(squeue -h)" ]'

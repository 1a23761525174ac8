for memory in --mem=500 --mem=2G --mem=1536M --mem=1GB --mem=2048K --mem-per-cpu=1G; do
    sbatch -Q -H -J "$memory" -c 2 "$memory" --wrap true
done
squeue -S i -o '%.18j %.4C %m'
scancel --state=PENDING --user="$USER"
await '[ -z "$(squeue -h)" ]'

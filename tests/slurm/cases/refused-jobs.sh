for options in '-p nowhere' --mem=1T '-p short -t 60' '-C nothing' '-w nobody' '-a 5-x' --gres=gpu:9 '-n 0'; do
    try sbatch $options --wrap true
done
for options in '-t soon' --mem=lots --mem=1.5G --begin=never --signal=NOPE '--mem=1G --mem-per-cpu=1G' '-c 100' -N3 --gres=tpu:1; do
    sbatch $options --wrap true 2>/dev/null
    echo "status $?"
done
try srun -p nowhere true
squeue -h

for options in --gres=gpu:v100:1 --gpus=a100:1 --constraint=v100 '-C a100|v100 -x n1' '-w n2' --exclude=n2; do
    sbatch -QW -o out $options --wrap 'echo $SLURMD_NODENAME'
    cat out
done

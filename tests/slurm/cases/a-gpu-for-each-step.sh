cat >job.sh <<'END'
#!/bin/bash
#SBATCH -N1 -n2 --gres=gpu:2 --mem-per-cpu=100
for i in 1 2; do
    srun --exclusive -n1 --gres=gpu:1 bash -c "echo \$CUDA_VISIBLE_DEVICES; touch on$i; until [ -e on1 -a -e on2 ]; do sleep 0.1; done" &
done
wait
END
sbatch -QW -o out job.sh
sort out

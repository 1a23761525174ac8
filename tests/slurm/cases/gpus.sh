cat >job.sh <<'END'
#!/bin/bash
echo "devices $CUDA_VISIBLE_DEVICES"
./show GPUS_ON_NODE JOB_GPUS GPUS GPUS_PER_NODE CPUS_ON_NODE MEM_PER_GPU
END
for options in --gres=gpu --gres=gpu:2 '-G 2' '--gpus-per-node=1 --cpus-per-gpu=3 --mem-per-gpu=1G'; do
    sbatch -QW -o out $options job.sh
    cat out
done

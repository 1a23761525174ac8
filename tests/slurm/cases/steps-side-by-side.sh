cat >job.sh <<'END'
#!/bin/bash
#SBATCH -N1 -n2 --mem-per-cpu=100
for i in 1 2 3 4; do
    srun -Q --exact -n1 bash -c "touch on$i; until [ -e on1 -a -e on2 ]; do sleep 0.1; done; echo done $i" &
    until [ $i -gt 2 -o -e on$i ]; do sleep 0.1; done
done
wait
END
sbatch -QW -o out job.sh
grep done out | sort

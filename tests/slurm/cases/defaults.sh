sbatch -QW -o out --wrap './show JOB_NAME NTASKS CPUS_PER_TASK CPUS_ON_NODE NNODES JOB_PARTITION MEM_PER_NODE'
cat out
printf '#!/bin/sh\n./show JOB_NAME\n' | tee named.sh | sbatch -QW -o out
wc -l <out
sbatch -QW -o out ./named.sh
cat out

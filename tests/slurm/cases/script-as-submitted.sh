printf '#!/bin/sh\necho first\n' >job.sh
id=$(sbatch --parsable --hold job.sh)
printf '#!/bin/sh\necho second\n' >job.sh
scontrol release "$id"
finish "$id"
cat "slurm-$id.out"

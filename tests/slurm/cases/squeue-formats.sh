id=$(sbatch --parsable -w n2 -J running-job -c2 --mem=1G -t 20 --gres=gpu:1 --comment=note --wrap 'touch ready; sleep 100')
other=$(sbatch --parsable -H -p short -N2 -t 10 -J waiting --wrap true)
await '[ -e ready ]'
squeue | sed -E 's/ 0:[0-9]{2} / 0:00 /'
squeue -l | sed -E '1d; s/ 0:[0-9]{2} / 0:00 /'
squeue --me --noheader -o '%i %t' -t all -n running-job,waiting
squeue -u "$USER" -p short -o '%10i|%.3j|%D|%C|%l'
squeue -t R -o '%i %C %m %b %N %k %Z %q'
squeue -h --states=PD --name waiting '--format=%i|%T'
squeue -j "$id" -O JobID:8,Name:.14,StateCompact:.3,NumCPUs:.5,tres-per-node:.12,'NodeList:|',Partition
squeue -j "$other" -O BatchFlag,tres-per-task,tres-per-job,Deadline,NumTasks
squeue -h -w n1
scancel "$id" "$other"
finish "$id"

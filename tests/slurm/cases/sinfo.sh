sinfo
sinfo -s
sinfo -N -l -p main | sed 1d
sinfo -o %P
sinfo -l | sed 1d
sinfo -o '%20P %5D %14F %8z %10m %11l %p %I %B %N'
sinfo -h -p main -o '%n %c %m %G %f' | cut -d' ' -f2-
id=$(sbatch --parsable -w n1 -c3 --gres=gpu:1 --wrap 'touch ready; sleep 100')
await '[ -e ready ]'
sinfo
sinfo -N -p main -o '%.8N %.6t %C'
sinfo -h -t idle -p short -O NodeList:6,Gres:14,CPUsState
sinfo -h -o '%C %F'
scancel "$id"
finish "$id"

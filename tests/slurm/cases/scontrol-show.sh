printf '#!/bin/sh\ntouch ready; sleep 100\n' >job.sh
id=$(sbatch --parsable -J shown -N2 -n2 -c2 --mem=1G -t 1:00:00 -e err job.sh)
await '[ -e ready ]'
scontrol show job "$id" | tr -s ' ' '\n' |
    grep -E '^(JobId|JobName|JobState|Reason|Requeue|Restarts|ExitCode|TimeLimit|Partition|NodeList|BatchHost|Num[A-Za-z]*|CPUs/Task|TRES|MinMemoryNode|Command|WorkDir|Std[A-Za-z]*)='
scontrol -o show job "$id" | wc -l
scontrol show node n2 | tr -s ' ' '\n' | grep -E '^(NodeName|CPUAlloc|CPUTot|Gres|RealMemory|AllocMem|State|Partitions|AvailableFeatures)='
scontrol show partition short | tr -s ' ' '\n' | grep -E '^(PartitionName|Default|MaxTime|Nodes|State|Total[A-Za-z]*)='
scontrol show config | grep -E '^(ClusterName|MinJobAge)'
scancel "$id"
finish "$id"

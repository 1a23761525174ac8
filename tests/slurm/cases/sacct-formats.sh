id=$(sbatch --parsable -W -J a-long-job-name -N2 -c2 --mem=1G -t 90 --gres=gpu:1 --comment=note --wrap true)
finish "$id"
sacct -j "$id" -o JobID,JobName,Partition,AllocCPUS,State,ExitCode
sacct -j "$id" --brief
sacct -j "$id" -X --format=jobid%20,jobname%-20,nnodes,ncpus,timelimit,nodelist,reqmem
sacct -j "$id" -P -o JobID,JobIDRaw,AllocTRES,NTasks,NodeList,WorkDir,Comment
sacct -j "$id" -X -n -p --units=M -o ReqMem,TimelimitRaw,Submit,Start,End
sacct -X -n -P --name a-long-job-name --state=CD -S now-1hours -E now -o JobID | tail -n 1
sacct -X -n -j "$id" --state=FAILED -S 2020-01-01 -E now
sacct -j "$id" --long | head -n 2
try sacct -o nonsense
try sacct -j 999990

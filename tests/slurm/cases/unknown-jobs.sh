try squeue -j 999990
try squeue -j 999990,999980
try scontrol show job 999990
try scontrol show node nobody
try scontrol frobnicate
try scancel 999990
try scancel
try scancel nonsense
scontrol hold 999990 2>/dev/null; echo "status $?"

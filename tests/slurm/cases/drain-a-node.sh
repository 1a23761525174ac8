scontrol update NodeName=n1 State=DRAIN Reason=firmware
sinfo -p main
sinfo -R -o '%20E %N'
sbatch -QW -o out --wrap 'echo $SLURMD_NODENAME'
cat out
scontrol update NodeName=n1 State=RESUME
await '[ "$(sinfo -h -o %t)" = idle ]'

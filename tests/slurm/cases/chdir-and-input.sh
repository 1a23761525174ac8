mkdir run
echo "the input" >run/in
sbatch -QW --chdir=run --input=in --wrap 'pwd; echo $SLURM_SUBMIT_DIR; cat'
cat run/slurm-*.out

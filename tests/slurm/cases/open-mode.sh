echo old >out
sbatch -QW -o out --wrap 'echo new'
sbatch -QW -o out --open-mode=append --wrap 'echo more'
cat out

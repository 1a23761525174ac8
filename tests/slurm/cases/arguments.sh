cat >job.sh <<'END'
#!/bin/bash
printf '[%s]\n' "$@"
END
sbatch -QW -o out job.sh one 'two words' --mem=5 '$HOME; *' ''
cat out

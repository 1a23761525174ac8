export KEPT='a b' OTHER=other
greet() { echo "a function"; }
export -f greet
printf '#!/bin/bash\necho "${KEPT-unset} ${OTHER-unset} ${NEW-unset}"; type -t greet; umask\n' >job.sh
umask 027
for choice in ALL NONE ALL,NEW=1 KEPT,NEW=2; do
    sbatch -QW -o out --export=$choice job.sh
    cat out
done

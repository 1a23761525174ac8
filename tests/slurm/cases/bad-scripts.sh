echo 'echo no first line' >bare.sh
printf '#!/bin/sh\r\necho\r\n' >dos.sh
printf '#!/bin/sh\n#SBATCH nodes=2\n' >stray.sh
printf '#!/bin/sh\n#SBATCH --no-such-option\n' >unknown.sh
: >empty.sh
for script in bare.sh dos.sh stray.sh unknown.sh empty.sh missing.sh; do
    try sbatch $script
done
try sbatch --wrap true bare.sh

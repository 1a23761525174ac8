for command in 'exit 0' 'exit 3' 'no-such-program' 'kill -9 $$'; do
    id=$(sbatch --parsable --wait --wrap "$command")
    echo "status $?"
    finish "$id"
    sacct -j "$id" --format=JobID,JobName,State,ExitCode
done

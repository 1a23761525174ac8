for turn in 1 2 3; do
    id=$(sbatch --parsable -J chain -d singleton --wrap "echo start $turn >>log; sleep 0.5; echo end $turn >>log")
done
finish "$id"
cat log

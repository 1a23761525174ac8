"""Job ids. A job's is its workload's id, and the task `ID_7` is the workload `ID-7`.

Each job's number comes from the `seq` of a decision, which never repeats, and ends in 0. A task
has a number too. That is made of its array's, its index and the index's length, so it is no other
job's, and leads back to the task with no lookup.
"""

import re

from berth.model.indexes import Indexes, split_task_id, task_id

# One more than the highest index, as Slurm's MaxArraySize.
MAX_ARRAY_SIZE = 10**9

# So that the first numbers are none that someone gave to `berth submit --id`.
_FIRST = 10_000
_JOB = re.compile(r"[1-9][0-9]{4,}0")
_GIVEN = re.compile(r"([0-9]{1,30})(?:_([0-9]{1,18}|\[[0-9,:-]+(?:%[0-9]+)?\]|\*))?")


def job_number(seq: int) -> str:
    return f"{_FIRST + seq}0"


def task_number(array: str, index: int) -> str:
    return f"{array[:-1]}{index}{len(str(index))}"


def is_job_number(id: str) -> bool:
    return _JOB.fullmatch(id) is not None


def workload_ids(text: str) -> list[str] | None:
    """What `123`, `123_4`, `123_[1-3]` or a task's number stands for. None for any other text."""
    if not (match := _GIVEN.fullmatch(text)):
        return None
    number, tasks = match[1], match[2]
    if tasks is None:
        digits = int(number[-1])
        array, index = f"{number[: -1 - digits]}0", number[-1 - digits : -1]
        is_task = digits and is_job_number(array) and task_number(array, int(index)) == number
        return [task_id(array, int(index)) if is_task else number]
    if tasks == "*":
        return [number]
    try:
        return [task_id(number, each) for each in Indexes(tasks.strip("[]").partition("%")[0])]
    except ValueError:
        return None


def shown_id(id: str) -> str:
    """A workload's id as Slurm would write it."""
    task = split_task_id(id)
    return f"{task[0]}_{task[1]}" if task and task[0].isdecimal() else id

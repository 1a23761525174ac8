"""Which column is which, in sacct's output and in the public GPU traces."""

import json
import random

import pytest

from berth.importers.traces import sacct
from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.importers.traces.peak import peak_usage, total_requests
from berth.model.errors import BerthError
from berth.model.resources import NVIDIA_GPU

START = "JobID|Submit|Elapsed|NCPUS|"
NINE = 1_772_442_000_000


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "trace").write_text(text)
        return read_source(tmp_path / "trace", **options)

    return read_text


def history(columns, *rows):
    lines = (f"{number}|2026-03-02T09:00:00|01:00:00|4|{row}\n" for number, row in enumerate(rows))
    return f"{START}{columns}\n{''.join(lines)}"


def queues(source):
    return [job.submission.queue for job in source.jobs]


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("JobName|Account|Constraints", "train|lab|v100|a100"),
        ("JobName|Account|Constraints", "a|b|lab|"),
        ("JobName|Account|Constraints|", "train|lab|v100|a100|"),
        ("JobName|Account|Constraints|", "a|b|lab||"),
        ("JobName|Account", "train|lab|"),
        ("Constraints|Account|JobName", "[v100|a100]&ib|lab|train"),
        ("Comment|Account", "see a|b|c|lab"),
        ("JobName|Account|SubmitLine", 'wrap|lab|sbatch --wrap "zcat a | sort || true"'),
        ("JobName|Account|SubmitLine", "a|b|lab|sbatch -J 'a|b' run.sh"),
        ("SubmitLine|Account|WorkDir", "srun sh -c 'a|b'|lab|/home/x|y"),
        ("JobName|State|Account|Comment", "a|b|FAILED|lab|c|d"),
        ("SubmitLine|Account", "sbatch --wrap 'a\n\nb | c'|lab"),
        ("JobName|Account", '"open|lab'),
    ],
)
def test_free_text_may_hold_bars_and_line_breaks(read, columns, row):
    source = read(history(columns, row, row))
    assert (queues(source), len(source.skipped)) == (["lab", "lab"], 0)


def test_the_other_rows_show_which_text_has_the_bar(read):
    source = read(history("JobName|Account|Constraints", "a|b|lab|v100", "c|lab|"))
    assert queues(source) == ["lab", "lab"]
    assert "more than one reading of 1 row, from line 2 on" in source.notes[0]


def test_a_row_with_two_equal_readings_is_skipped_and_counted(read):
    source = read(history("JobName|Account|Comment", "a|b|c|d", "e|lab|f"))
    assert queues(source) == ["lab"]
    assert "1 whose free text has bars" in str(source.skipped)


def test_bars_change_no_job_in_any_order_of_the_columns(read):
    fixed = {"Account": "lab", "User": "u1", "Partition": "gpu", "AllocTRES": "cpu=4,gres/gpu=2"}
    free = {
        "JobName": "a|b c",
        "Comment": "x | y|",
        "Constraints": "v100|a100",
        "SubmitLine": "sbatch --wrap 'a|b' -C 'v100|a100'",
        "WorkDir": "/home/a|b",
    }
    rng = random.Random(1)
    for _ in range(100):
        order = rng.sample([*fixed, *free], len(fixed) + len(free))
        plain = "|".join((fixed | free)[name].replace("|", "_") for name in order)
        barred = "|".join((fixed | free)[name] for name in order)
        columns = "|".join(order)
        assert (
            read(history(columns, barred, plain)).jobs == read(history(columns, plain, plain)).jobs
        )


@pytest.mark.parametrize(
    "quote",
    [
        lambda line: '"' + line.replace("|", '"|"') + '"',
        lambda line: f'"{line}"' if "," in line else line,
    ],
    ids=["each cell", "whole lines that have a comma"],
)
def test_sacct_output_that_a_spreadsheet_has_quoted(read, quote):
    text = history("Account|AllocTRES", "lab|cpu=4,gres/gpu=2")
    assert read("\n".join(map(quote, text.splitlines()))).jobs == read(text).jobs


def test_a_spreadsheet_s_day_numbers_are_dates_in_sacct_output(read):
    text = "JobID;Submit;Elapsed;Timelimit;NCPUS\n1;46083,375;0,0416666667;0,0833333333;4\n"
    (job,) = read(text).jobs
    assert (job.time, job.run, job.submission.max_runtime_seconds) == (NINE, 3_600_000, 7200)
    assert read(f"{START}\n1|46083|60|4|\n").jobs[0].time == NINE - 9 * 3_600_000


def test_a_job_arrives_when_it_became_eligible(read):
    source = read(history("Eligible", "Unknown", "2026-03-02T10:00:00", "2026-03-02T11:00:00"))
    assert [job.time - NINE for job in source.jobs] == [0, 3_600_000, 7_200_000]
    assert peak_usage(source.jobs)["cpu"] == 4000


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("first", ["meta", "jobs"])
def test_the_json_of_sacct_is_named(read, indent, first):
    parts = {"meta": {"plugin": {"type": "x"}, "slurm": {}}, "jobs": [{"job_id": 1}]}
    with pytest.raises(BerthError, match=r"`sacct --json`.*--duplicates --starttime.*Eligible"):
        read(json.dumps({first: parts[first]} | parts, indent=indent))


def test_every_column_of_the_suggested_command_is_read(read):
    columns = sacct.COMMAND.partition("--format=")[2].replace(",", "|")
    row = "1|lab|gpu|u1|2026-03-02|2026-03-02|2026-03-02|01:00:00|02:00:00|1|4|cpu=4"
    assert read(f"{columns}\n{row}\n").notes == []


@pytest.mark.parametrize("gpu", ["num_gpu", "gpu_num", "Num GPUs"])
def test_the_names_that_public_traces_give_to_amounts(read, gpu):
    source = read(f"job_id,submit_time,duration,cpu_num,{gpu},model_name\na,0,600,4,2,vgg\n")
    assert total_requests(source.jobs[0]) == {"cpu": 4000, NVIDIA_GPU: 2000}
    assert source.notes == ["These columns are ignored: model_name."]


def test_amounts_beside_node_num_are_shared_among_the_nodes(read):
    (job,) = read("submit,duration,gpu_num,cpu_num,node_num\n0,1,16,64,2\n").jobs
    (pods,) = job.submission.pod_sets
    assert (pods.count, dict(pods.requests)) == (2, {"cpu": 32_000, NVIDIA_GPU: 8000})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("submit,start,runtime,gpu,queue\n0,5,1,1,5\n1,1,1,1,0\n", ["default", "default"]),
        ("submit,end,runtime,gpu,queue,vc\n0,6,1,1,5.0,a\n1,2,1,1,0.0,b\n", ["a", "b"]),
        ("submit,runtime,gpu_num,queue\n0,1,1,5\n1,1,1,0\n", ["default", "default"]),
        ("submit,start,runtime,gpu_num,queue\n0,50,1,1,1\n1,1,1,1,2\n", ["1", "2"]),
        ("submit,runtime,gpu,queue\n0,1,1,1\n1,1,1,2\n", ["1", "2"]),
        ("submit,runtime,gpu_num,queue\n0,1,1,1\n1,1,1,lab\n", ["1", "lab"]),
    ],
)
def test_a_column_called_queue_may_hold_the_seconds_waited(read, text, expected):
    assert queues(read(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,4000,8192,1,1000\n",
        "id,gpu\na,1\n",
        "JobID|AllocTRES\n1|cpu=1,gres/gpu=1\n",
    ],
)
def test_packing_at_once_needs_no_times(read, text):
    assert total_requests(read(text, at_once=True).jobs[0])[NVIDIA_GPU] == 1000
    with pytest.raises(BerthError, match="or give --at-once"):
        read(text)


@pytest.mark.parametrize("other", ["Vision", "vision.", "\uff56ision"])
@pytest.mark.parametrize(("column", "kinds"), [("queue", "queues"), ("user", "users")])
def test_names_that_are_spelt_alike_are_pointed_out(read, column, kinds, other):
    rows = f"submit,runtime,cpu,{column}\n0,60,1,vision\n1,60,1,visions\n"
    assert read(rows).notes == []
    (note,) = read(f"{rows}2,60,1,{other}\n").notes
    assert note.startswith(f"These {kinds} count apart")
    assert repr(other) in note and "'vision'" in note


def test_a_node_list_names_the_columns_that_it_ignores(tmp_path):
    (tmp_path / "nodes").write_text("node,cpu_milli,memory_mib,num_gpu,rack\nn1,1000,1,4,r1\n")
    notes = []
    (node,) = read_nodes(tmp_path / "nodes", notes.append)
    assert (node.node, node.capacity[NVIDIA_GPU]) == ("n1", 4000)
    assert notes == ["These columns are ignored: rack."]


def test_ids_and_counts_that_a_spreadsheet_has_formatted(read):
    text = f"{START}\n7.0|2026-03-02|60|1,280|\n8.0|2026-03-02|60|\uff14|\n```\n"
    source = read(text)
    jobs = {job.submission.id: total_requests(job)["cpu"] for job in source.jobs}
    assert (jobs, len(source.skipped)) == ({"7": 1_280_000, "8": 4000}, 0)
    assert [job.submission.id for job in read(text.replace("7.0", "8")).jobs] == ["8"]


def test_whole_numbers_that_may_be_dates_earn_a_note(read):
    assert "day numbers" in read("submit,runtime,cpu\n46083,1,1\n46084,1,1\n").notes[0]
    assert read("submit,runtime,cpu\n0,1,1\n46084,1,1\n").notes == []


def test_a_pod_list_that_lacks_an_amount_is_not_read_as_a_plain_table(read):
    with pytest.raises(BerthError, match=r"Alibaba pod list, but it lacks cpu_milli.*columns$"):
        read("name,memory_mib,num_gpu,gpu_milli\na,1,1,500\n", at_once=True)


def test_a_node_list_may_end_in_totals(tmp_path):
    (tmp_path / "nodes").write_text("sn,cpu_milli,memory_mib\nn1,1000,1\nTotal,1000,1\n")
    assert [node.node for node in read_nodes(tmp_path / "nodes")] == ["n1"]

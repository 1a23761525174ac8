"""Each alert fires on the trouble that it is for, and none on a healthy pool."""

import subprocess

import yaml

from tests.support.processes import ROOT

RULES = ROOT / "deploy/prometheus/alerts.yml"

RISING = "0+60x90"


def steady(value):
    return f"{value}+0x90"


def slow(histogram, seconds):
    """Every sample is between `seconds` and twice that."""
    counts = {seconds: steady(0), 2 * seconds: RISING, "+Inf": RISING}
    return {f'berth_{histogram}_seconds_bucket{{le="{le}"}}': n for le, n in counts.items()}


BACKLOG = {'berth_pending_workloads{queue="q",state="blocked"}': steady(5)}
READY_WORK = {'berth_pending_workloads{queue="q",state="ready"}': steady(5)}
ADMISSIONS = 'berth_admitted_workloads_total{queue="q"}'
RECORDER = 'berth_decision_seq{service="recorder"}'
LOST = 'berth_nodes{state="lost"}'
FAULTY = 'berth_nodes{state="faulty"}'
LEASES = 'berth_evicted_workloads_total{reason="LeaseExpired"}'
SPENT = 'berth_budget_spent_seconds{cohort="c"}'

HEALTHY = {
    SPENT: steady(80),
    'berth_budget_committed_seconds{cohort="c"}': steady(20),
    'berth_budget_granted_seconds{cohort="c"}': steady(100),
    'berth_budget_spent_seconds{queue="closed"}': steady(5),
    'berth_budget_granted_seconds{queue="closed"}': steady(0),
    'berth_ineligible_workloads{queue="q",reason="Gated"}': steady(5),
    'up{job="berth"}': steady(1),
    "berth_ready{}": steady(1),
    "berth_leader{}": steady(1),
    "berth_leader_changes_total{}": steady(1),
    "berth_bridge_connected{}": steady(1),
    "berth_nodes_silent{}": steady(0),
    "berth_consumer_lag_records{}": "0+1x90",
    "berth_consumer_lag_seconds{}": steady(1),
    'berth_decision_seq{service="scheduler"}': "500+60x90",
    RECORDER: RISING,
    ADMISSIONS: RISING,
    'berth_evicted_workloads_total{reason="Cancelled"}': RISING,
    'berth_evicted_workloads_total{reason="FairSharing"}': "0+6x90",
    'berth_commits_total{result="committed"}': RISING,
    'berth_queue_active{queue="q"}': steady(1),
    'berth_queue_usage{queue="q"}': steady(8),
    'berth_queue_nominal_quota{queue="q"}': steady(8),
    'berth_nodes{state="ready"}': steady(99),
    LOST: steady(1),
    FAULTY: steady(0),
    'berth_commit_duration_seconds_bucket{service="recorder",le="0.1"}': RISING,
    'berth_commit_duration_seconds_bucket{service="recorder",le="+Inf"}': RISING,
}

TROUBLE = {
    "BerthServiceDown": {'up{job="berth"}': steady(0)},
    "BerthServiceNotReady": {"berth_ready{}": steady(0)},
    "BerthNoLeader": {"berth_leader{}": "1 1 stale"},
    "BerthLeaderFlapping": {"berth_leader_changes_total{}": "0+1x90"},
    "BerthInputsLost": {"berth_lost_input_records_total{}": RISING},
    "BerthTopicRemade": {"berth_remade_topics_total{}": RISING},
    "BerthLagGrowing": {"berth_consumer_lag_records{}": RISING},
    "BerthLagHigh": {"berth_consumer_lag_seconds{}": steady(40)},
    "BerthRecorderBehind": {RECORDER: steady(0)},
    "BerthSlowCommits": slow("commit_duration", 2.5),
    "BerthCommitsAborted": {'berth_commits_total{result="aborted"}': "0+0x75 1+0x15"},
    "BerthEventLoopStalls": slow("event_loop_lag", 2.5),
    "BerthInvalidEvents": {"berth_invalid_events_total{}": RISING},
    "BerthAnswersDropped": {"berth_dropped_answers_total{}": RISING},
    "BerthConfigRejected": {'berth_config_updates_total{result="rejected"}': "0+0x75 1+0x15"},
    "BerthBridgeDisconnected": {"berth_bridge_connected{}": steady(0)},
    "BerthBacklog": BACKLOG,
    "BerthWorkCannotFit": {'berth_blocked_workloads{reason="ExceedsMaxQuota"}': steady(1)},
    "BerthSlowAdmission": slow("admission_wait", 300),
    "BerthWorkWaitsLong": {"berth_oldest_pending_age_seconds{}": steady(86400)},
    "BerthNoAdmissions": READY_WORK | {ADMISSIONS: steady(9)},
    "BerthRejections": {"berth_rejected_workloads_total{}": RISING},
    "BerthEvictionChurn": {'berth_evicted_workloads_total{reason="FairSharing"}': RISING},
    "BerthForcedReleases": {"berth_forced_releases_total{}": "0+0x75 1+0x15"},
    "BerthLeasesExpired": {LEASES: "0+0x75 1+0x15"},
    "BerthSlowStarts": slow("start_delay", 300),
    "BerthQuotaExhausted": BACKLOG,
    "BerthBudgetNearlyGone": {SPENT: steady(95)},
    "BerthQueueStopped": BACKLOG | {'berth_queue_active{queue="q"}': steady(0)},
    "BerthNodesLost": {LOST: steady(10)},
    "BerthNodesFaulty": {FAULTY: steady(1)},
    "BerthFleetSilent": {"berth_nodes_silent{}": steady(1)},
}

INPUTS_LOST, STARTED = "berth_lost_input_records_total{}", "process_start_time_seconds{}"
BACK_ABOVE_ZERO = "0+0x5 stale _x70 500+0x13"

# Trouble that comes with a restart, in which `increase()` sees no rise.
AFTER_AN_OUTAGE = [
    ("BerthInputsLost", {INPUTS_LOST: BACK_ABOVE_ZERO}),
    ("BerthInputsLost", {INPUTS_LOST: "5+0x60 stale _x9 5+0x19", STARTED: "1+0x60 _x10 2+0x19"}),
    ("BerthTopicRemade", {"berth_remade_topics_total{}": BACK_ABOVE_ZERO}),
    ("BerthCommitsAborted", {'berth_commits_total{result="aborted"}': BACK_ABOVE_ZERO}),
    ("BerthConfigRejected", {'berth_config_updates_total{result="rejected"}': BACK_ABOVE_ZERO}),
    ("BerthAnswersDropped", {"berth_dropped_answers_total{}": BACK_ABOVE_ZERO}),
    ("BerthLeasesExpired", {LEASES: BACK_ABOVE_ZERO}),
    ("BerthForcedReleases", {"berth_forced_releases_total{}": BACK_ABOVE_ZERO}),
    ("BerthLeaderFlapping", {'process_start_time_seconds{service="scheduler"}': RISING}),
]


def case(series, alert, firing):
    query = f'count(ALERTS{{alertname=~"{alert}", alertstate="firing"}}) or vector(0)'
    return {
        "interval": "1m",
        "input_series": [
            {"series": name.replace("{", '{pool="p",'), "values": values}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": "80m", "exp_samples": [{"labels": "{}", "value": firing}]}
        ],
    }


def test_alerts_fire_when_they_should(tmp_path):
    groups = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for group in groups for rule in group["rules"]} == TROUBLE.keys()
    cases = [case(HEALTHY | series, alert, 1) for alert, series in TROUBLE.items()]
    cases += [case(HEALTHY | series, alert, 1) for alert, series in AFTER_AN_OUTAGE]
    long_ago = {name: steady(5) for _, series in AFTER_AN_OUTAGE for name in series}
    cases += [case(HEALTHY, ".+", 0), case(HEALTHY | long_ago, ".+", 0)]
    paused = HEALTHY | TROUBLE["BerthNoAdmissions"] | {"berth_paused{}": steady(1)}
    cases.append(case(paused, "BerthNoAdmissions", 0))
    tests = {"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)


def test_promtool_accepts_the_config_and_the_rules():
    subprocess.run(["promtool", "check", "config", RULES.with_name("prometheus.yml")], check=True)

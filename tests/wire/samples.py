"""A config that sets every kind of field, and one event of each type."""

CONFIG = {
    "flavors": {
        "a100": {"nodeLabels": {"gpu": "a100"}},
        "spot": {
            "nodeTaints": [{"key": "spot", "value": "true", "effect": "NoSchedule"}],
            "tolerations": [{"key": "spot", "operator": "Exists"}],
        },
    },
    "cohorts": {
        "research": {
            "parent": "company",
            "weight": "500m",
            "quotas": [{"flavor": "spot", "nominal": {"cpu": 8}, "lendingLimit": {"cpu": 100}}],
        }
    },
    "queues": {
        "vision": {
            "cohort": "research",
            "class": "gpu-teams",
            "aliases": ["team-a/training"],
            "maxPriority": 500,
            "weight": 2,
            "queueingStrategy": "StrictFIFO",
            "quotas": [
                {
                    "flavor": "a100",
                    "nominal": {"cpu": 64, "memory": "16Gi"},
                    "borrowingLimit": {"cpu": 0.5},
                    "lendingLimit": {"cpu": 4},
                },
                {"flavor": "spot", "nominal": {"cpu": 0, "memory": 0}},
            ],
            "preemption": {
                "withinQueue": "LowerPriority",
                "reclaimWithinCohort": "Any",
                "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 100},
                "minRuntimeSeconds": 1.5,
            },
            "flavorFungibility": {"preference": "PreemptionOverBorrowing"},
            "rateLimit": {"perSecond": 50, "burst": 100},
            "defaultRuntimeSeconds": 600,
            "maxRuntimeSeconds": 3600,
        },
        "speech": {"tenant": "speech-team", "stopPolicy": "Hold"},
    },
    "priorityClasses": {
        "production": {"priority": 1000, "preemptible": False},
        "training": {"priority": 100, "evictionGraceSeconds": 600, "default": True},
    },
    "settings": {
        "placement": "Pack",
        "fairSharing": True,
        "fairSharingStrategies": ["LessThanInitialShare"],
        "ignoredResources": ["example.com/"],
        "nodePressure": {"memoryMin": "1Gi"},
        "reserveAfterSeconds": None,
    },
}

SUBMITTED = {
    "type": "workload.submitted",
    "id": "train",
    "queue": "vision",
    "priority": 100,
    "user": "ada",
    "podSets": [
        {
            "name": "workers",
            "count": 4,
            "minCount": 2,
            "requests": {"cpu": "500m", "memory": "1Gi"},
            "nodeSelector": {"zone": "a"},
            "tolerations": [{"key": "spot", "operator": "Exists"}],
            "nodeAffinity": [[{"key": "gpu", "operator": "In", "values": ["a100"]}]],
        }
    ],
    "maxRuntimeSeconds": 3600,
    "payload": {"command": ["python", "train.py"]},
}

NODE = {
    "type": "node.stats",
    "node": "gpu-07",
    "labels": {"gpu": "a100", "zone": "a"},
    "taints": [{"key": "old", "effect": "PreferNoSchedule"}],
    "capacity": {"cpu": 96, "memory": "1Ti"},
    "static": True,
    "stats": {
        "memory": {"total": 0, "available": 0, "used": 0, "free": 0},
        "cpu": [],
        "allocDir": {},
        "uptime": 0,
    },
}

EVENTS = [
    {"type": "config.applied", "config": CONFIG, "ifRevision": 0},
    NODE,
    SUBMITTED,
    {
        "type": "workload.adopted",
        "id": "old",
        "queue": "vision",
        "podSets": [{"requests": {"cpu": 1}, "flavors": {"cpu": "a100"}, "nodes": {"gpu-07": 1}}],
    },
    {"type": "workload.started", "id": "train", "attempt": 1},
    {"type": "workload.reprioritized", "id": "train", "priority": -5},
    {"type": "node.cordoned", "node": "gpu-07", "drain": True},
    {"type": "workload.stopped", "id": "train", "attempt": 1, "node": "gpu-07"},
    {"type": "workload.completed", "id": "old", "attempt": 1, "outcome": "Failed", "exitCode": 3},
    {"type": "workload.cancelled", "id": "train"},
    {"type": "node.removed", "node": "gpu-07"},
    {
        "type": "workload.submitted",
        "id": "sweep",
        "queue": "vision",
        "requests": {"cpu": 1},
        "after": [{"id": "train", "when": "Finished"}],
        "gates": ["review"],
        "notBeforeTime": 1,
        "array": {"indexes": "0-2", "maxRunning": 1, "maxFailures": 0},
        "requestId": "asked",
    },
    {"type": "workload.held", "id": "sweep"},
    {"type": "workload.released", "id": "sweep", "gate": "review"},
    {"type": "workload.cancelled", "id": "sweep"},
]

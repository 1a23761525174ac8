"""A kustomization is followed if it only lists files, and refused if it changes them."""

import pytest

from berth.importers.configs.files import ConfigFileError, load_config

HEAD = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
every_head = pytest.mark.parametrize("head", [HEAD, "kind: Kustomization\n", ""])


def queue(name):
    return f"""
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {{name: {name}}}
spec:
  namespaceSelector: {{}}
  resourceGroups: [{{flavors: [{{name: f, resources: [{{name: cpu, nominalQuota: 1}}]}}]}}]
"""


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    write_file("base/a.yaml", queue("a") + "---\nflavors: {f: {}}")
    write_file("base/kustomization.yaml", "resources: [a.yaml]")
    write_file("team/b.yaml", queue("b"))
    return write_file


@every_head
@pytest.mark.parametrize("given", ["team", "team/kustomization.yaml", "."])
def test_the_files_that_it_lists_are_read(write, head, given):
    write("team/kustomization.yaml", f"{head}resources: [b.yaml, ../base]\ncommonLabels: {{a: b}}")
    config, warnings = load_config([given])
    assert (sorted(config.queues), warnings) == (["a", "b"], [])


def test_a_manifest_that_it_leaves_out_is_named(write):
    write("team/kustomization.yaml", "resources: [../base]")
    (warning,) = load_config(["team"]).warnings
    assert warning.startswith("team/b.yaml: the kustomization leaves it out")
    assert list(load_config(["team/kustomization.yaml"]).config.queues) == ["a"]


@every_head
@pytest.mark.parametrize("name", ["kustomization.yaml", "kustomization.yml", "Kustomization"])
@pytest.mark.parametrize(
    "text",
    [
        "namespace: team",
        "namePrefix: x-",
        "patches: [{path: patch.yaml}]",
        "components: [../base]",
        "bases: ['https://example.com/queues?ref=v1']",
    ],
)
def test_one_that_needs_kustomize_gives_the_command(write, head, name, text):
    write(f"team/{name}", f"{head}resources: [b.yaml]\n{text}")
    write("team/patch.yaml", "- {op: remove, path: /spec}")
    with pytest.raises(ConfigFileError) as caught:
        load_config(["team"])
    (problem,) = caught.value.problems
    assert problem.endswith("`kubectl kustomize team | berth apply -`")

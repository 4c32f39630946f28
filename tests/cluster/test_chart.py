import pytest
import yaml

from activities.runners.pods import AGENT_LABELS
from config.settings import Settings
from crds.manifests import render
from tests.cluster.conftest import VALUES
from tests.cluster.control_plane import CHART, Refused, binary, run


def rendered(*values):
    text = run(binary("helm"), "template", "tatara", CHART, *(f"--set={value}" for value in values))
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text) if item}


def variables(objects, part):
    (container,) = objects["Deployment", f"tatara-{part}"]["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each["value"] for each in container["env"]}


def test_the_charts_crds_are_the_models():
    assert (CHART / "crds" / "tatara.yaml").read_text() == render(), "run `make crds`"


def test_it_lints_with_everything_on():
    values = (f"--set={value}" for value in (*VALUES, "serviceMonitor.enabled=true"))
    assert "0 chart(s) failed" in run(binary("helm"), "lint", "--strict", CHART, *values)


@pytest.mark.parametrize("values", [(), ("temporal.address=temporal:7233", "temporal.bundled.enabled=true")])
def test_it_needs_exactly_one_temporal(values):
    with pytest.raises(Refused, match=r"Set either temporal\.address"):
        rendered(*values)


def test_every_variable_is_a_setting():
    ours = {name for name in variables(rendered(*VALUES), "worker") if name.startswith("TATARA_")}
    assert ours <= {f"TATARA_{name.upper()}" for name in Settings.model_fields}


def test_pods_check_their_fence_unless_temporal_asks_for_credentials():
    address = "temporal.address=temporal.example.com:7233"
    assert variables(rendered(address), "worker")["TATARA_OFF_LIMITS"] == "temporal.example.com:7233"
    assert "TATARA_OFF_LIMITS" not in variables(rendered(address, "temporal.authenticated=true"), "worker")


def test_the_network_policy_selects_the_runners_pods():
    assert rendered(*VALUES)["NetworkPolicy", "tatara-agent"]["spec"]["podSelector"] == {"matchLabels": AGENT_LABELS}


def test_only_webhooks_are_exposed():
    (rule,) = rendered(*VALUES)["Ingress", "tatara"]["spec"]["rules"]
    assert [path["path"] for path in rule["http"]["paths"]] == ["/webhooks"]


def test_gateways_share_a_node_only_while_their_volume_needs_it():
    for mode, together in (("ReadWriteOnce", True), ("ReadWriteMany", False)):
        objects = rendered(*VALUES, f"transcripts.accessMode={mode}")
        assert ("affinity" in objects["Deployment", "tatara-gateway"]["spec"]["template"]["spec"]) == together
        assert (("PodDisruptionBudget", "tatara-gateway") in objects) != together


def test_an_upgrade_keeps_the_admin_token(installed):
    before = installed.get("secrets")["tatara-admin"]["data"]
    installed.install(*VALUES)
    assert installed.get("secrets")["tatara-admin"]["data"] == before
    assert [each["spec"]["replicas"] for each in installed.get("deployments").values()] == [2, 2]


@pytest.mark.parametrize(
    ("account", "action"),
    [
        ("gateway", "create pods"),
        ("worker", "patch projects"),
        ("worker", "list secrets --namespace=default"),
        ("agent", "list secrets"),
    ],
)
def test_rights_are_withheld(installed, account, action):
    with pytest.raises(Refused, match=r"^no\b"):
        installed.kubectl("auth", "can-i", *action.split(), f"--as=system:serviceaccount:tatara:tatara-{account}")

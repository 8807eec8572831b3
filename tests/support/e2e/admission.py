"""The API server compiles admission policies once a second, so one that is deleted stays in force for a while."""

import secrets

from rebalancer.sandbox.api import Api, ApiError, wait_until
from rebalancer.sandbox.objects import build_manifest

_VERSION = "admissionregistration.k8s.io/v1"
POLICIES_PATH = f"/apis/{_VERSION}/validatingadmissionpolicies"


def wait_for_policies(api: Api) -> None:
    """Waits until the API server enforces exactly the stored admission policies.

    No API reports that, so this adds a policy that denies one unused name. Once the name is denied, every earlier
    change has been compiled too.
    """
    name = f"marker-{secrets.token_hex(4)}"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["namespaces"]}
    policy_spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"object.metadata.name != '{name}'"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    marker_objects = [
        api.create_object(build_manifest(_VERSION, "ValidatingAdmissionPolicy", name, spec=policy_spec)),
        api.create_object(build_manifest(_VERSION, "ValidatingAdmissionPolicyBinding", name, spec=binding)),
    ]

    def is_refused() -> bool:
        try:
            api.post("/api/v1/namespaces?dryRun=All", {"metadata": {"name": name}})
        except ApiError as error:
            return f"binding '{name}'" in str(error)
        return False

    wait_until("the admission policies to be compiled", is_refused)
    for marker_object in marker_objects:
        api.delete(api.get_object_path(marker_object))

"""Recognises files that are mistaken for a policy: templates, and other programs' configuration."""

import re
from typing import Any

_PLACEHOLDER_PATTERN = re.compile(r"\{\{-? ?[.$\w]{0,80}|[$%]\{~? ?\w{1,80}|\{%-? \w{1,80}", re.A)
_TEMPLATE_ENGINES = {
    "{{": "Helm, Helmfile or Jinja",
    "{%": "Jinja",
    "${": "Terraform, Flux or envsubst",
    "%{": "Terraform",
}
_TERRAFORM_BLOCK = re.compile(
    r'(?:resource|module|variable|provider) "[\w-]+"(?: "[\w-]+")? \{|(?:locals|terraform) \{'
)
_ASSIGNMENT = re.compile(r"[ \t]*+deschedulerPolicy[\w.]*+ *+= ")
_COMMENT = re.compile(r"(?:^|[ \t])#.*")
_CONFIG_MAP_HINT = "or give the ConfigMap that the descheduler reads, as `kubectl get configmap NAME -o yaml` prints it"


def describe_template_placeholder(text: str) -> str | None:
    """Returns a message that names the first template placeholder in `text`, without its arguments, or None."""
    match = _PLACEHOLDER_PATTERN.search(text)
    if not match:
        return None
    return (
        f"an unrendered template ({match[0].strip()} ...) for {_TEMPLATE_ENGINES[match[0][:2]]}: render the file first"
    )


def describe_policy_generator(text: str) -> str | None:
    """Returns a message if `text`, which contains no policy, is code or a template that generates one, or None."""
    lines = [_COMMENT.sub("", line) for line in text.split("\n")]
    if any(map(_TERRAFORM_BLOCK.match, lines)):
        return f"It is Terraform code: give the Helm values that it produces, {_CONFIG_MAP_HINT}"
    if any(map(_ASSIGNMENT.match, lines)):
        return f"It is code, such as Terraform or Nix: give the Helm values that it produces, {_CONFIG_MAP_HINT}"
    for line_number, line in enumerate(lines, start=1):
        if message := describe_template_placeholder(line):
            return f"Line {line_number} contains {message}"
    return None


def describe_other_configuration(value: dict[str, Any]) -> str | None:
    """Returns a description of `value` if it configures a program that is confused with the descheduler, or None."""
    match value:
        case {"kind": "KubeDescheduler"} if "spec" in value:
            return (
                "an OpenShift KubeDescheduler, which only names profiles. Its operator writes the policy: give the "
                "output of `oc get configmap cluster -n openshift-kube-descheduler-operator -o yaml`"
            )
        case {"kind": "DeschedulerConfiguration", "apiVersion": str(version)} if version.startswith("descheduler/"):
            return (
                "a DeschedulerConfiguration for Koordinator's koord-descheduler, whose format and plugins are not "
                "read. The policy of kubernetes-sigs/descheduler has `kind: DeschedulerPolicy`"
            )
        case {"kind": "KubeSchedulerConfiguration"}:
            return "kube-scheduler's configuration. What it says about scoring goes under `scheduler` in a policy"
    return None

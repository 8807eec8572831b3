"""The next step that the one-screen report recommends. It is derived only from the `Result`."""

from rebalancer.report.schema.result import HeldReport, MoveReport, Result
from rebalancer.report.wording.phrases import UNSUCCESSFUL_OUTCOMES


def describe_next_step(result: Result) -> str:
    if result.job == "what-if":
        return _describe_what_if_step(result)
    if result.job == "rehearsal":
        return "run with --dry-run on the cluster itself to see its current plan"
    if result.detached:
        return "unless a pass is running, run `rebalance cleanup` to reattach the detached pods"
    if result.ending == "stood-down":
        return "run again when the cause of the suspension has ended; `rebalance status` shows any pause"
    if result.ending == "interrupted":
        return "run the command again to continue"
    if result.ending == "timeout":
        return "run again, or raise --timeout"
    if failed_moves := list_failed_moves(result):
        return (
            f"find the cause with `kubectl get events -n {failed_moves[0].namespace}` and"
            f" {_format_explain_command(failed_moves[0])}"
        )
    if result.ending == "failed":
        return "fix the cause of the failure, then run again"
    return _describe_balance_step(result) if result.job == "balance" else _describe_drain_step(result)


def list_failed_moves(result: Result) -> list[MoveReport]:
    """Returns the last move of each pod if it was unsuccessful. A refused eviction may succeed in a later wave."""
    latest_moves = {(move.namespace, move.pod): move for move in result.moves}.values()
    return [move for move in latest_moves if move.outcome in UNSUCCESSFUL_OUTCOMES]


def _describe_balance_step(result: Result) -> str:
    if result.dry_run and result.moves:
        return "to make these moves, run on the cluster with --once instead of --dry-run"
    if result.moves and (result.ending == "limit" or result.next_hot):
        return "run another pass for the rest"
    if result.ending == "limit":
        return "raise the eviction limit"
    if result.remedies:
        return "review the remedy; -o wide prints it as a policy for --policy"
    if hot_node := next((node for node in result.nodes if node.hot_after), None):
        if not result.dry_run:
            return "--dry-run shows the policy changes that would bring hot nodes under target"
        return f"`rebalance explain node/{hot_node.name}` shows what holds the pods of that hot node"
    if result.held:
        return f"{_format_explain_command(result.held[0])} shows why its pods stay"
    if result.pending_pods:
        namespace, _, name = result.pending_pods[0].partition("/")
        return f"`rebalance explain {name} -n {namespace}` shows why it is Pending"
    if result.empty:
        return "drain and remove the empty nodes"
    return "nothing to do" if not result.unjudged else "provide the missing usage data, so that it is evaluated too"


def _describe_drain_step(result: Result) -> str:
    if result.held or result.ending != "complete":
        return "resolve the blockers, then run the command again" if result.held else "run the command again"
    if result.dry_run:
        return "run on the cluster without --dry-run"
    cordoned_names = [node.name for node in result.nodes if node.state == "cordoned" and node.name in result.subjects]
    if not cordoned_names:
        return "nothing to do"
    return (
        f"after the maintenance, run `kubectl uncordon {cordoned_names[0] if len(cordoned_names) == 1 else 'NODE...'}`"
    )


def _describe_what_if_step(result: Result) -> str:
    if result.fits is None:
        return "run again with a longer --timeout"
    if result.unplaced or result.out_of_memory:
        return "simulate more capacity with --with-node LIKE=COUNT"
    if not result.fits:
        return "resolve the held pods before you remove the nodes"
    if any(node.state == "removed" for node in result.nodes):
        return "check PodDisruptionBudgets and downtime with `rebalance drain --dry-run NODE...`"
    return "add the nodes, then run a pass with --once"


def _format_explain_command(pod: MoveReport | HeldReport) -> str:
    # A moved pod no longer exists, so the command names its workload.
    return f"`rebalance explain {pod.workload.lower() or pod.pod} -n {pod.namespace}`"

"""A run's last lines: how far it came, which policy it delivers, and where that stands."""

from all.core.ranks import torchrun_ranks
from all.experiments.evaluation import Evaluation
from all.experiments.offline.holdout import verdict
from all.storage.delivery import OUTDATED
from all.storage.files import read_json
from all.storage.folder import RunFolder
from all.storage.record import read_record


def outcome(folder: RunFolder) -> str:
    if (ranks := torchrun_ranks()) and ranks.rank:
        return ""
    summary = read_json(folder.summary)
    work = f"{summary['steps']:,} steps"
    if read_record(folder.config)["settings"].get("dataset"):
        work = f"{summary['updates']:,} updates" + (f" and {work}" if summary["steps"] else "")
    text = f"{folder.path}: {'finished' if summary['finished'] else 'stopped'} after {work}"
    if estimate := summary.get("estimate"):
        return f"{text}\n{verdict(estimate)}"
    if row := summary["evaluation"]:
        is_outdated = summary.get(OUTDATED) and summary["delivered"] == "last"
        when = f"its policy is not evaluated; at step {row['step']:,} it had " if is_outdated else ""
        text += f"; {when}{Evaluation.from_dict(row)}"
    elif "reward_per_step" in summary:
        text += f"; reward per step {summary['reward_per_step']:.4g}"
    lines = [*summary.get("auto", ()), text]
    if row and summary.get("delivered") == "best":
        lines.append(f"That is the policy of step {row['step']:,}, which the run delivers. --last takes the last one.")
    return "\n".join(lines + summary.get("standing", []))

"""Takes each guard out of a scratch copy of the source, and shows what in the simulation catches that.

    python3 tests/remove_guards.py [GUARD ...]

The copy is built once, with a switch at each guard. It builds in CARGO_TARGET_DIR, or else in target/guards,
and exits with 1 if a removal goes unnoticed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HISTORIES = "histories::random_histories"
ACCOUNTS = "accounts::nothing_crosses"
# A seeded test counts up from seed 0 until one fails, or for this long.
SEARCH_SECONDS = 600
SWITCH = """
fn is_removed(guard: &str) -> bool {
    use std::sync::LazyLock;
    static REMOVED: LazyLock<String> = LazyLock::new(|| std::env::var("REMOVED_GUARD").unwrap());
    *REMOVED == guard
}
"""
CAUGHT = re.compile(r"^(seed \d+|crash point .*?|with no crash): (?:Breach \{ rule: )?(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Removal:
    file: str
    # Each Rust expression of the file, and the one that takes its place. If text around the expression is
    # needed to find it, «» mark the expression.
    edits: dict[str, str]
    tests: list[str]
    # What the new expressions need, which is added to the file.
    items: str = ""


def shared_items(keys: str) -> Removal:
    """Takes the account out of the partition keys `pk` for which the Rust expression `keys` is true."""
    namespace = "self.1.as_deref().unwrap_or_default()"
    edits = {namespace: f"self.1.as_deref().filter(|_| !({keys})).unwrap_or_default()"}
    return Removal("src/aws/store.rs", edits, [ACCOUNTS])


def shared_by_accounts(file: str, old: str, new: str) -> Removal:
    return Removal(file, {old: new}, [ACCOUNTS])


GUARDS = {
    # The journal is then written only after the stop.
    "journal": Removal(
        "src/kinds/instance/journal_lease.rs",
        {"self.journal.moved;\n        if «!self.save().await?»": "false"},
        ["crashes::a_restart", HISTORIES],
    ),
    # A restart is then done as soon as the instance runs.
    "status-checks": Removal(
        "src/plan/journal.rs",
        {
            "_ if !self.is_boot_overdue(instance, began) => «Move::Wait»": "Move::Close",
            "_ if «!self.is_boot_overdue(instance, began)» => (if": "true",
        },
        ["crashes::a_roll_back_after_failed_status_checks"],
    ),
    "lease": Removal(
        "src/kinds/access_entry/lease.rs",
        {
            "stored.data.until.is_some_and(|until| until > free_since)": "false",
            "cx.hub.swap(&keys::lease(cluster), &mut stored, ours).await?": "true",
        },
        [HISTORIES],
    ),
    "add-before-remove": Removal(
        "src/plan/entry_steps.rs",
        {
            "let after = if «removes»": "false",
            "add(tagged, write);\n    «steps»": "steps.reverse(); steps",
        },
        ["crashes::a_policy_swap", HISTORIES],
    ),
    "re-check": Removal(
        "src/engine/schedule/scheduler.rs",
        {"self.check_at(self.cx.now() + SETTLE, request)": ""},
        [HISTORIES],
    ),
    "fight": Removal(
        "src/reconcile/guard.rs",
        {"record.data.slow(plan, &request.prompt, now)": ""},
        ["rivals::writes_per_hour"],
    ),
    "last-admin": Removal(
        "src/kinds/access_entry/write.rs",
        {"entry.filter(|_| «check.plan.has_writes()»)": "false"},
        [HISTORIES],
    ),
    "write-ahead": Removal(
        "src/reconcile/write_ahead.rs",
        {"cx.now() + PATIENCE), &«items»)": "Vec::new()"},
        ["crashes::a_policy_swap", HISTORIES],
    ),
    # A call for many instances then gives them all the first one's value.
    "same-value": Removal(
        "src/kinds/instance/rounds.rs",
        {
            "*known == write": "same_call(known, write)",
            "call.write == *write": "same_call(&call.write, write)",
            "writer.write_instances(&call.ids, «write»)": "&call.write",
        },
        ["shards::calls_that_name"],
        "fn same_call(a: &InstanceWrite, b: &InstanceWrite) -> bool {"
        " std::mem::discriminant(a) == std::mem::discriminant(b) }",
    ),
    # A write then rests on shared documents that are older than its rule.
    "coherence": Removal(
        "src/reconcile/snapshot.rs",
        {"edits.chain([own]).all(follows)": "true"},
        ["kept::an_exception"],
    ),
    "last-push": Removal(
        "src/reconcile/snapshot.rs",
        {"self.listed >= time + SETTLE": "true"},
        ["kept::no_write_rests_on_documents"],
    ),
    "rule-reread": Removal(
        "src/reconcile/shared.rs",
        {"if «sources.iter().all(is_current)»": "true"},
        ["kept::no_write_rests_on_a_rule"],
    ),
    "tick-listing": Removal(
        "src/reconcile/shared.rs",
        {"if «latest.has_many()» && cx.now() >": "false"},
        ["kept::an_edit_whose_event_is_lost_is_enforced_after"],
    ),
    "listing-age": Removal(
        "src/reconcile/shared.rs",
        {"since.max(cx.now() - SharedListing::MAX_AGE)": "since"},
        ["kept::an_edit_whose_event_is_lost_is_enforced_within"],
    ),
    # Work that the share has no room for is then dropped.
    "hand-on": Removal(
        "src/engine/schedule/scheduler.rs",
        {"|(due, request)| «self.hand_on(request, due)»": ""},
        ["lanes::a_storm"],
    ),
    # Each shard then counts its own corrections.
    "shared-limit": Removal(
        "src/reconcile/claim.rs",
        {"update(&«key(&scan)»,": "key(&cx.aws.nonce())"},
        ["shards::a_sweep", "shards::an_edit"],
    ),
    # Each of the rest takes the account out of one key.
    "account-records": shared_items('pk.starts_with("i-") || pk.contains(":role/")'),
    "account-leases": shared_items('pk == "cluster/prod"'),
    "account-limits": shared_items('pk.starts_with("sweep-") || pk.starts_with("change-")'),
    "account-pauses": shared_items('pk == "pauses"'),
    "account-restarts": shared_items('pk == "restarts"'),
    "account-sweeps": shared_items('pk == "sweeps"'),
    "account-history": shared_items('pk == "history"'),
    "account-outbox": shared_items('pk == "outbox"'),
    "account-open": shared_items('pk == "open"'),
    "account-access": shared_items('pk.starts_with("access")'),
    "account-pulse": shared_items('pk == "pulse"'),
    "account-waits": shared_items('pk == "wait"'),
    "account-shares": shared_items('pk == "budget"'),
    "account-claims": shared_by_accounts(
        "src/reconcile/claim.rs",
        'format!("{mark_prefix}{}", check.request.target)',
        "check.request.target.to_string()",
    ),
    "account-calls": shared_by_accounts(
        "src/aws/spoke.rs",
        "SharedCredentialsProvider::new(session.clone())",
        "home.config.credentials_provider().unwrap()",
    ),
    "account-documents": shared_by_accounts(
        "src/engine/setup.rs", "hub.settings.prefix.for_member(&id)", "hub.settings.prefix.clone()"
    ),
    "account-engines": shared_by_accounts(
        "src/engine/accounts.rs",
        "engines.get(&account.id).filter(|it| *it.deployment.account.borrow() == account)",
        "engines.values().next().filter(|_| account.uncovered.is_none())",
    ),
    "account-messages": shared_by_accounts(
        "src/engine/schedule/transport.rs",
        "Message::new(cx.hub.member(), cx.hop + 1, job)",
        "Message::new(None, cx.hop + 1, job)",
    ),
    # Every engine then remembers the checks of all.
    "account-recent": Removal(
        "src/engine/intake/recent.rs",
        {
            "self.seen.borrow().get(&(request.target.clone(), touched)).copied()": (
                "SEEN.with_borrow(|seen| seen.get(&(request.target.clone(), touched)).copied())"
            ),
            "*known = until.max(*known)": (
                "SEEN.with_borrow_mut(|seen| {"
                " seen.insert((request.target.clone(), request.touched.clone()), until); })"
            ),
        },
        [ACCOUNTS],
        "thread_local!(static SEEN: RefCell<BTreeMap<(Target, Option<Touched>), Timestamp>> ="
        " RefCell::default());",
    ),
}


def add_switch(scratch: Path, name: str) -> None:
    removal = GUARDS[name]
    path = scratch / removal.file
    text = path.read_text()
    for marked, new in removal.edits.items():
        before, old, after = re.split("[«»]", marked) if "«" in marked else ("", marked, "")
        if text.count(before + old + after) != 1:
            sys.exit(f"{removal.file} no longer has exactly one {marked!r}: update this script")
        switched = f'(if crate::is_removed("{name}") {{ {new} }} else {{ {old} }})'
        text = text.replace(before + old + after, before + switched + after)
    path.write_text(text + removal.items)


def copy_source(scratch: Path) -> None:
    # Without their dates, so that cargo takes no earlier build for this one.
    ignored = shutil.ignore_patterns(".git", ".aws-sam", "target")
    shutil.copytree(ROOT, scratch, ignore=ignored, copy_function=shutil.copy)
    # With the checkout's version, cargo would take this build for the checkout's own.
    for manifest in (scratch / "Cargo.toml", scratch / "Cargo.lock"):
        manifest.write_text(
            re.sub(r'(name = "undrift"\nversion = ")[^"]*', r"\g<1>0.0.0", manifest.read_text())
        )
    with (scratch / "src/lib.rs").open("a") as library:
        library.write(SWITCH)
    for program in (scratch / "src/bin").glob("*.rs"):
        program.write_text("fn main() {}\n")


def catch(scratch: Path, name: str, test: str) -> str | None:
    """Runs one test without the guard, and gives where and how it failed."""
    environment = {
        "CARGO_TARGET_DIR": str(ROOT / "target" / "guards"),
        **os.environ,
        "REMOVED_GUARD": name,
        "UNDRIFT_SEED": "0",
        "UNDRIFT_SOAK_SECONDS": str(SEARCH_SECONDS),
    }
    command = ["cargo", "test", "--locked", "--test", "it", f"simulation::{test}"]
    run = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, check=False)
    if "running 1 test" not in run.stdout:
        sys.exit(f"{test} did not run:\n{run.stderr}")
    caught = CAUGHT.search(run.stdout)
    result = f"{caught[1]}, {caught[2]}" if caught else None
    if not caught and "assertion `left == right` failed" in run.stdout:
        result = "the test's own assertion"
    print(f"{name:18} {test:28} {result or 'NOT CAUGHT'}", flush=True)
    return result


def main() -> int:
    names = sys.argv[1:] or list(GUARDS)
    if not set(names) <= set(GUARDS):
        sys.exit(f"the guards are {', '.join(GUARDS)}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) / "undrift"
        copy_source(scratch)
        for name in dict.fromkeys(names):
            add_switch(scratch, name)
        results = [catch(scratch, name, test) for name in names for test in GUARDS[name].tests]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

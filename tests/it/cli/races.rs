//! Someone else writes a document while a command is writing several.

use super::*;

const THEIRS: &str = "# theirs\ninstance: {disableApiStop: true}\n";

/// Eight stored documents whose instances have drifted, and a folder that changes all eight.
fn eight() -> Desk {
    let desk = Desk::new();
    for id in (1..=8).map(instance_id) {
        desk.sandbox.add_instance(Instance::new(&id));
        desk.declare(&format!("instances/{id}"), "instance: {monitoring: true}\n");
        desk.write(&format!("instances/{id}.yaml"), "instance: {monitoring: false}\n");
    }
    desk
}

fn last() -> String {
    format!("instances/{}", instance_id(8))
}

/// Runs `line`, and stores [`THEIRS`] as the last document once the first is written and `delay` has passed.
async fn race(desk: &Desk, line: &str, delay: Duration) -> Ran {
    let first = format!("instances/{}", instance_id(1));
    let before = desk.stored(&first);
    let rival = async {
        while desk.stored(&first) == before {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::sleep(delay).await;
        desk.edit(&last(), THEIRS).await;
    };
    tokio::join!(desk.run(line), rival).0
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_lands_while_eight_documents_are_written_is_kept() {
    for line in ["accept --yes", "push DIR --yes"] {
        let desk = eight();
        let ran = race(&desk, line, Duration::ZERO).await.ends(Exit::Error);
        ran.says("stopped after 7 of 8").says(&format!("{} has changed meanwhile", last()));
        assert_eq!(desk.stored(&last()).unwrap(), THEIRS);
        assert_eq!(desk.written().len(), 7 + 1, "their write is the only one to that document");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_lands_meanwhile_is_not_pruned() {
    let desk = eight();
    std::fs::remove_file(desk.path(&format!("{}.yaml", last()))).unwrap();
    race(&desk, "push DIR --prune --yes", Duration::ZERO)
        .await
        .ends(Exit::Error)
        .says("has changed meanwhile");
    assert_eq!(desk.stored(&last()).unwrap(), THEIRS);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_the_last_read_could_not_show_is_put_back() {
    for line in ["accept --yes", "push DIR --yes"] {
        let lagging = eight();
        lagging.sandbox.set_conditions(|conditions| {
            (conditions.lag, conditions.always_stale) = (Duration::from_secs(20), true);
        });
        let slow = eight();
        slow.sandbox.inject(Fault::new(Effect::Delay(Duration::from_secs(3))).on("PutParameter").nth(8));
        for (desk, delay) in [(lagging, 0), (slow, 4)] {
            race(&desk, line, Duration::from_secs(delay)).await.ends(Exit::Error).says("then put back");
            assert_eq!(desk.stored(&last()).unwrap(), THEIRS);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_repeated_after_a_lost_reply_is_not_taken_for_someone_elses() {
    let desk = eight();
    desk.sandbox.inject(Fault::new(Effect::DropReply).on("PutParameter").nth(3));
    desk.run("accept --yes").await.ends(Exit::Well).says("in 8 documents");
    assert_eq!(desk.written().len(), 9);
}

/// Two names for one file are the one way to change a file between two writes of a command.
#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_file_that_changes_between_two_writes_is_not_overwritten() {
    let desk = Desk::new();
    desk.declare("shared/a", &format!("# a\n{PROTECT_ALL}"));
    desk.declare("shared/b", &format!("# b\n{PROTECT_ALL}"));
    desk.write("shared/a.yaml", PROTECT_ALL);
    std::os::unix::fs::symlink("a.yaml", desk.path("shared/b.yaml")).unwrap();
    desk.run("pull DIR --overwrite --yes").await.ends(Exit::Error).says("has changed meanwhile");
    assert_eq!(desk.read("shared/b.yaml"), format!("# a\n{PROTECT_ALL}"));
}

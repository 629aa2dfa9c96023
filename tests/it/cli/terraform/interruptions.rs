//! A `begin` or a `finish` that is killed, and a `finish` that never comes.

use super::*;

const CI: &str = "aws_eks_access_entry.ci";

fn mixed_plan() -> Value {
    let unnamed = with(&new_entry("ci"), json!({"principal_arn": "?"}));
    plan(&[
        update(WEB, &web(), &web_with_hops(2)),
        create(CI, &unnamed),
        delete(DEV, &dev()),
        delete(DEV_VIEW, &dev_view()),
    ])
}

/// Runs a command and kills it just after its `nth` write. Reads change nothing, so these are all the points
/// that differ. Returns whether it came to that.
async fn is_killed(desk: &Desk, nth: usize, command: impl Future<Output = Ran>) -> bool {
    desk.sandbox
        .inject(Fault::new(Effect::KillAfter).when(|call| call.write && !call.by_function()).nth(nth));
    // The call hangs, and this ends the command before the call's own timeout.
    let dying = async {
        let mut writes = 0;
        while writes < nth {
            tokio::time::sleep(Duration::from_millis(100)).await;
            writes += desk.sandbox.take_writes().len();
        }
    };
    desk.sandbox.take_writes();
    let is_killed = tokio::select! { biased; ran = command => ran.ends(Exit::Well).exit != Exit::Well, () = dying => true };
    desk.sandbox.clear_faults();
    is_killed
}

#[tokio::test(start_paused = true)]
async fn a_kill_between_any_two_calls_of_begin_or_finish_is_mended_by_running_it_again() {
    let (applied, mut endings) = (state(&[(WEB, &web_with_hops(2)), (CI, &entry("ci", &[]))]), Vec::new());
    for nth in 1.. {
        let desk = Desk::with_shop().await;
        let killed_begin = is_killed(&desk, nth, desk.begin(&mixed_plan())).await;
        desk.begin(&mixed_plan()).await.ends(Exit::Well);
        desk.set_hops(2).await;
        desk.create_entry("ci").await;
        desk.delete_entry(&role_arn("dev")).await;
        let killed_finish = is_killed(&desk, nth, desk.finish(&applied)).await;
        assert_eq!(desk.pass(11).await, NONE, "after write {nth}");
        desk.finish(&applied).await.ends(Exit::Well);

        assert_eq!(desk.pass(1).await, NONE, "after write {nth}");
        assert_eq!(desk.operator().held(None).await.unwrap(), []);
        desk.set_hops(1).await;
        desk.delete_entry(&role_arn("ci")).await;
        desk.pass(1).await;
        assert!(desk.hops() == "2" && desk.has_entry("ci") && !desk.has_entry("dev"), "after write {nth}");
        endings.push(desk.documents());
        if !killed_begin && !killed_finish {
            break;
        }
    }
    assert!(endings.len() > 9 && endings.iter().all(|ending| *ending == endings[0]));
}

#[tokio::test(start_paused = true)]
async fn if_finish_never_comes_the_fields_are_reported_and_not_reverted_and_doctor_and_the_alarm_say_so() {
    let desk = Desk::with_shop().await;
    let overdue = || desk.take_log().iter().rev().find_map(|line| line["HoldsOverdue"].as_i64());
    desk.begin(&plan(&[update(WEB, &web(), &web_with_hops(2))])).await.ends(Exit::Well);
    desk.set_hops(2).await;
    desk.pump.set_schedule(Schedule::Tick, true);
    assert_eq!(desk.pass(110).await, NONE);
    assert_eq!(overdue(), Some(0));
    desk.run("doctor").await.says("began an apply of shop").hides("never finished");

    assert_eq!(desk.pass(20).await, NONE);
    assert_eq!(overdue(), Some(1));
    assert!(desk.findings().contains("never finished: run `undrift terraform finish`"));
    assert_eq!(
        reasons(&desk.plan(&instance_id(1)).await),
        [("metadataOptions.httpPutResponseHopLimit", Reason::Paused)]
    );
    desk.run("doctor").await.ends(Exit::Error).says("never finished it");

    // Another apply does not release what it knows nothing of.
    let tagged = with(&web_with_hops(2), tags(json!({"Owner": "data"})));
    desk.begin(&plan(&[update(WEB, &web_with_hops(2), &tagged)])).await.ends(Exit::Well);
    desk.set_tag(&instance_id(1), "Owner", "data").await;
    desk.finish(&state(&[(WEB, &tagged)]))
        .await
        .ends(Exit::Well)
        .says("another apply of shop has not finished");
    assert_eq!(desk.pass(6).await, NONE);
    assert_eq!(overdue(), Some(1));

    let probed = with(
        &with(&web_probe(), tags(json!({"Owner": "data"}))),
        json!({"metadata_options": options("required", 2)}),
    );
    desk.import("shop", &[keep(WEB, &tagged)], &[replace(WEB, &tagged, &probed)]).await.ends(Exit::Well);
    assert_eq!(desk.pass(6).await, NONE);
    assert_eq!(overdue(), Some(0));
    desk.set_hops(1).await;
    assert_eq!(desk.pass(1).await, ["ModifyInstanceMetadataOptions"]);
}

/// `stored/terraform-v1.json` is never edited. It has an apply of `mixed_plan` that has begun.
#[tokio::test(start_paused = true)]
async fn the_documents_and_holds_of_an_earlier_release_are_enforced_and_can_be_finished() {
    let stored: Value = serde_json::from_str(include_str!("../../stored/terraform-v1.json")).unwrap();
    let desk = Desk::before_import();
    for (name, text) in stored["parameters"].as_object().unwrap() {
        desk.sandbox.set_parameter(name, text.as_str().unwrap());
    }
    stored["items"].as_array().unwrap().iter().for_each(|item| desk.sandbox.add_item(item.clone()));
    desk.sandbox.edit_instance(&instance_id(1), |it| drop(it.tags.insert("CostCenter".into(), "42".into())));
    desk.set_hops(2).await;
    desk.create_entry("ci").await;
    desk.set_tag(&instance_id(1), "CostCenter", "0").await;
    desk.pump.set_schedule(Schedule::Tick, true);
    assert_eq!(desk.pass(20).await, ["CreateTags"]);
    desk.run("terraform list --source shop").await.says("4 resources").says(DEV_VIEW).says("began an apply");

    desk.delete_entry(&role_arn("dev")).await;
    desk.write("plan.json", mixed_plan().to_string());
    desk.finish(&state(&[(WEB, &web_with_hops(2)), (CI, &entry("ci", &[]))]))
        .await
        .ends(Exit::Well)
        .hides("warning");
    assert_eq!(desk.pass(20).await, NONE);
    assert_eq!(desk.operator().held(None).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_state_that_lacks_the_entry_which_the_apply_made_keeps_its_hold() {
    for (principal, stale) in
        [(role_arn("ci"), state(&[(DEV, &dev())])), ("?".into(), json!({"format_version": "1.0"}))]
    {
        let desk = Desk::with_shop().await;
        desk.begin(&plan(&[create(CI, &with(&new_entry("ci"), json!({"principal_arn": principal})))])).await;
        desk.create_entry("ci").await;
        desk.finish(&stale).await.ends(Exit::Error).says("the hold stays");
        desk.pump.set_schedule(Schedule::Tick, true);
        assert_eq!(desk.pass(20).await, NONE);
        desk.finish(&state(&[(CI, &entry("ci", &[]))])).await.ends(Exit::Well);
        assert_eq!(desk.pass(20).await, NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_beside_another_leaves_the_others_hold() {
    let desk = Desk::with_shop().await;
    let at = |time: &str| with(&plan(&[update(WEB, &web(), &web_with_hops(2))]), json!({"timestamp": time}));
    desk.begin(&at("2026-01-05T09:00:00Z")).await.ends(Exit::Well);
    desk.begin(&at("2026-01-05T09:00:07Z")).await.ends(Exit::Well);
    desk.finish(&state(&[(WEB, &web())])).await.ends(Exit::Well).says("another apply of shop");
    desk.set_hops(2).await;
    assert_eq!(desk.pass(5).await, NONE);

    // A later try that succeeds releases what the first job left.
    desk.begin(&at("2026-01-05T09:30:00Z")).await.ends(Exit::Well);
    desk.finish(&state(&[(WEB, &web_with_hops(2))])).await.ends(Exit::Well);
    assert_eq!(desk.operator().held(None).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_never_finished_is_reported_and_its_late_finish_takes_no_value_from_state() {
    let (desk, address) = (Desk::with_shop().await, "aws_instance.new");
    desk.begin(&plan(&[create(address, &with(&new_instance(), json!({"tags": "?", "tags_all": "?"})))]))
        .await;
    desk.sandbox.add_instance(Instance::new(&instance_id(2)));
    desk.pass(125).await;
    desk.run("doctor").await.says("never finished it, so its changes to new instances");
    let refreshed = with(&instance(&instance_id(2)), tags(json!({"Rogue": "1"})));
    desk.finish(&state(&[(address, &refreshed)])).await.ends(Exit::Well).says("undrift terraform import");
    assert!(desk.declared().contains(address) && !desk.declared().contains("Rogue"));
    assert_eq!(desk.operator().held(None).await.unwrap(), []);
}

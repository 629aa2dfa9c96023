//! Does one account's part of an invocation.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;

use super::intake::batch::Work;
use super::pipeline::{Pipeline, Results};
use super::recovery::{DrainReason, recover};
use super::scan::{coverage, progress, shard};
use super::setup::Engine;
use super::tick::tick;
use super::{drill, edits};
use crate::aws::{Api, Clients, Hub, Item, Pace};
use crate::ledger::items::Pulse;
use crate::ledger::job::{Lane, MAX_HOPS, PATIENT_HOPS, Shard};
use crate::ledger::keys;
use crate::ledger::request::{Request, Urgency};
use crate::ledger::scan::SWEEP;
use crate::model::Target;
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::options::Options;
use crate::reconcile::shared;

/// Checks stop this long before Lambda's deadline, which leaves time to report them and queue the rest.
const RESERVE: Duration = Duration::from_secs(15);

/// How many reads of Parameter Store the checks of a few instances take.
const INSTANCE_READS: u32 = 3;

/// Events that come back at their time in the timetable wait this much longer to read their documents. If they were
/// handed on again, they would go to the end of the timetable once more.
const PATIENCE_AT_TURN: Duration = Duration::from_secs(15);

/// Returns how long work of this pace waits for its share before it is handed on. A shorter wait costs less than
/// another invocation does. A longer one would keep the poller from work whose APIs are free.
fn patience(pace: Pace) -> Duration {
    Duration::from_millis(match pace {
        Pace::Alone | Pace::Sweep | Pace::Edit => 300,
        Pace::Recheck | Pace::Access => 400,
        Pace::Event => 4000,
        Pace::Admin => 5000,
    })
}

fn pace_of(shard: &Shard) -> Pace {
    match shard.requests.iter().map(|request| request.urgency).max().unwrap_or_default() {
        Urgency::Admin => Pace::Admin,
        Urgency::Access => Pace::Access,
        Urgency::Ordinary if shard.lane != Lane::Sweep => Pace::Event,
        Urgency::Ordinary if shard.scan.starts_with(SWEEP) => Pace::Sweep,
        Urgency::Ordinary => Pace::Edit,
    }
}

/// What all of one account's work in an invocation has in common.
struct Invocation<'a> {
    engine: &'a Engine,
    options: &'a Options<'a>,
    caller: Caller,
    hop: u32,
    queued_at: Option<Timestamp>,
    is_from_access_queue: bool,
    deadline: Timestamp,
    /// This is worked out once. Otherwise each shard would use part of what the last one kept back.
    reserve: Duration,
}

impl<'a> Invocation<'a> {
    fn context(&self, pace: Pace) -> Context<'a> {
        let Self { engine, caller, hop, .. } = *self;
        let may_hand_on = caller == Caller::Queue
            && engine.settings().queue_url.is_some()
            && engine.hub().has_table()
            && hop < PATIENT_HOPS;
        // Work that must wait for its share would hold its poller for a whole storm if it yielded to others.
        let pace = if hop >= PATIENT_HOPS && pace >= Pace::Recheck { pace.max(Pace::Access) } else { pace };
        // Time spent in the queue counts too, so that a backlog is handed on as fast as it can be received.
        let since = self.queued_at.filter(|_| pace != Pace::Admin).unwrap_or(engine.now());
        let clients = engine.clients.paced_until(pace, may_hand_on.then(|| since + patience(pace)));
        let mut cx = Context::new(&engine.deployment, &clients, self.options, caller);
        cx.hop = hop;
        cx.until(self.deadline, self.reserve)
    }

    /// Checks the requests, and then does `rest` while it reports them. So no outlet delays what comes next.
    async fn check_before(
        &self,
        pace: Pace,
        requests: Vec<Request>,
        rest: LocalBoxFuture<'_, Results>,
    ) -> Results {
        if requests.is_empty() {
            return rest.await;
        }
        let cx = self.context(pace);
        let pipeline = Pipeline::new(&cx, &self.engine.recent);
        check_if_room(&pipeline, requests).await;
        let (mut results, more) = tokio::join!(Box::pin(pipeline.finish()), rest);
        results.extend(more);
        results
    }

    async fn run_shards(&self, mut shards: Vec<(Shard, BTreeSet<usize>)>) -> Results {
        let mut results = Results::default();
        shards.sort_by_key(|(shard, _)| std::cmp::Reverse(pace_of(shard)));
        for (shard, messages) in shards {
            let mut cx = self.context(pace_of(&shard));
            cx.scan = Some((shard.scan.clone(), shard.spent));
            let pipeline = Pipeline::new(&cx, &self.engine.recent);
            results.extend(if self.is_from_access_queue && !shard.is_about_access() {
                Box::pin(shard::send_on(pipeline, shard, cx.now(), &messages)).await
            } else {
                shard::run(pipeline, shard, &messages).await
            });
        }
        results
    }

    /// Does all the work but the urgent checks.
    async fn run_ordinary(&self, work: Work) -> Results {
        let Work {
            has_events, mut requests, mut shards, edits, drill_events, ticks, findings, retried, ..
        } = work;
        let (engine, cx) = (self.engine, self.context(Pace::Event));
        let pipeline = Pipeline::new(&cx, &engine.recent);
        if !ticks.is_empty() {
            requests = Request::merge([requests, tick(&pipeline, &ticks).await].concat());
        }
        let restarts = Vec::from_iter(requests.extract_if(.., |it| it.is_restarting));
        let rechecks = Vec::from_iter(requests.extract_if(.., |it| it.may_wait && it.target.is_resource()));
        let scans = Vec::from_iter(requests.extract_if(.., |it| coverage::needs_scan(&cx, it)));
        let is_sweep = scans.iter().any(|request| request.target == Target::Sweep);
        let reason = DrainReason { is_tick: !ticks.is_empty(), is_sweep, retried };
        let has_recovery = reason.calls_for_drain() || !findings.is_empty();
        let closing = engine.closing(self.deadline);

        let events = async {
            if self.is_from_access_queue {
                // One rule sends it the events of all documents, since a pattern cannot tell what each declares.
                requests.into_iter().for_each(|request| pipeline.scheduler.check_at(cx.now(), request));
            } else {
                check_if_room(&pipeline, requests).await;
            }
            for request in scans {
                let messages = request.messages.clone();
                shards.extend(Box::pin(progress::begin(&pipeline, request)).await.map(|it| (it, messages)));
            }
            let rest = async {
                let results = self.run_shards(shards).await;
                // These two run one after the other, because after a cold start each concurrent call costs a TLS
                // handshake. Reporting uses no paced API, so the calls made so far can be paid for meanwhile.
                if has_events {
                    engine.pulse(&closing.hub).await;
                }
                closing.aws.settle().await;
                results
            };
            let rest = self.check_before(Pace::Recheck, rechecks, rest.boxed_local());
            let (mut results, more) = tokio::join!(Box::pin(pipeline.finish()), rest);
            results.extend(more);
            results
        };
        let mut results = self.check_before(Pace::Admin, restarts, events.boxed_local()).await;
        results.failed.extend(Box::pin(edits::record(&cx, edits)).await);
        Box::pin(drill::note_events(&cx, drill_events)).await;

        // Earlier findings come last, so that delivering them holds up no correction.
        if has_recovery {
            let pipeline = Pipeline::new(&cx, &engine.recent);
            Box::pin(recover(&pipeline, findings, &reason)).await;
            results.extend(pipeline.finish().await);
        }
        if !ticks.is_empty() && engine.deployment.is_hub() && cx.hub.has_table() {
            Box::pin(shared::refresh(&cx)).await;
        }
        results
    }
}

impl Engine {
    /// Returns the clients for an invocation's last calls, which may go on until just before Lambda ends it.
    pub(super) fn closing(&self, deadline: Timestamp) -> Clients {
        self.clients.paced(Pace::Event).until(deadline - Duration::from_secs(2))
    }

    /// Checks the resources that events name, runs any shards of scans, and delivers earlier findings.
    pub(super) async fn run(&self, mut work: Work, caller: Caller, deadline: Timestamp) -> Results {
        let Work { hop, queued_at, is_from_access_queue, .. } = work;
        let (options, reserve) =
            (&Options::default(), RESERVE.min(self.aws().until(deadline).time_left() / 4));
        let invocation = Invocation {
            engine: self,
            options,
            caller,
            hop,
            queued_at,
            is_from_access_queue,
            deadline,
            reserve,
        };
        // At the end of a chain of messages, what follows a check waits for the tick. An event that only shares
        // the batch is delivered once more, and so begins a chain of its own.
        let to_repeat =
            if hop >= MAX_HOPS { std::mem::take(&mut work.urgent_events) } else { BTreeSet::new() };

        work.requests = Request::merge(work.requests);
        let mut take = |urgency| Vec::from_iter(work.requests.extract_if(.., |it| it.urgency == urgency));
        let (admins, access) = (take(Urgency::Admin), take(Urgency::Access));
        let (rechecks, access): (Vec<_>, _) = access.into_iter().partition(|it| it.may_wait);
        work.requests.extend(rechecks);

        let ordinary = invocation.run_ordinary(work).boxed_local();
        let access = invocation.check_before(Pace::Access, access, ordinary).boxed_local();
        let mut results = invocation.check_before(Pace::Admin, admins, access).await;
        self.closing(deadline).aws.settle().await;
        results.failed.extend(to_repeat);
        results
    }

    /// Notes in the table, at most every five minutes, that events are arriving.
    async fn pulse(&self, hub: &Hub) {
        let now = self.now();
        if now >= self.pulsed.get() + Duration::from_secs(300) {
            self.pulsed.set(now);
            // If this fails, the next one serves as well.
            let _ = hub.append(&keys::pulse(), &Pulse { event: Some(now) }, Pulse::KEPT_DAYS).await;
        }
    }
}

/// Checks the requests, or hands them on if the share has no room for reading their documents. Entries are
/// admitted cluster by cluster, so they are not counted here.
async fn check_if_room(pipeline: &Pipeline<'_>, mut requests: Vec<Request>) {
    let is_counted = |request: &Request| request.target.principal().is_none();
    let count = requests.iter().filter(|request| is_counted(request)).count() as u32;
    // Instances share all reads but one for every ten. Booking only those brings many back at once, to share the rest.
    let later = count.div_ceil(10);
    let Context { aws, hub, hop, .. } = pipeline.cx;
    // In a member's storm, new events do not take the room that its line leaves for other accounts.
    let must_join =
        count > 0 && *hop == 0 && hub.member().is_some() && aws.has_line(Api::GetParametersByPath);
    aws.join_line(Api::GetParametersByPath, if must_join { (later + INSTANCE_READS) as usize } else { 0 });
    let longer = if *hop > 0 && aws.pace() == Pace::Event { PATIENCE_AT_TURN } else { Duration::ZERO };
    if must_join || (count > 0 && !hub.admit_reads_waiting(longer, INSTANCE_READS, later).await) {
        pipeline.scheduler.out_of_time.borrow_mut().extend(requests.extract_if(.., |it| is_counted(it)));
    }
    if !requests.is_empty() {
        Box::pin(pipeline.check(requests)).await;
    }
}

//! One cluster as a look sees it, and the guards that span it: the last admin, and the count of strays.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::case::Case;
use super::lease::Writer;
use super::post::on_grid;
use super::run::Run;
use crate::aws::Failure;
use crate::declare::ClusterDeclaration;
use crate::model::{Declaration, Entry, Field, Mode, Origin, Reason, Source, is_eks_managed, tags_of};
use crate::plan::{
    Birth, EntryFacts, MOST_PRUNED, admin_since, declares_admin, keep_admin_in_doubt, keep_last_admin,
    outlasts, plan_entry, prune,
};

/// No event names the last admin when another appears, so it is looked at every two of these.
const VIGIL: Duration = Duration::from_secs(15 * 60);

/// How soon IAM is asked again after a fault that may pass.
const IAM_RETRY: Duration = Duration::from_secs(60);

/// Whether a cluster has an admin besides the one that is to be removed.
enum OtherAdmin {
    Found,
    None,
    /// This one would do, but it is not known to exist, for the reason given.
    InDoubt {
        arn: String,
        why: String,
        may_pass: bool,
    },
}

pub(super) struct Cluster<'a> {
    run: &'a Run<'a>,
    pub name: &'a str,
    pub declaration: ClusterDeclaration,
    undeclared_origin: Origin,
    principals: OnceCell<Option<Vec<String>>>,
    strays: OnceCell<usize>,
}

impl<'a> Cluster<'a> {
    pub fn new(run: &'a Run<'a>, name: &'a str, declaration: Option<ClusterDeclaration>) -> Self {
        let declaration = declaration.unwrap_or_default();
        let undeclared_origin = declaration.undeclared_origin.clone().unwrap_or_else(|| Origin {
            source: Source::Document(format!("{}/clusters/{name}", run.settings.prefix)),
            mode: Mode::Enforce,
            doubt: None,
        });
        Self {
            run,
            name,
            declaration,
            undeclared_origin,
            principals: OnceCell::new(),
            strays: OnceCell::new(),
        }
    }

    pub fn facts<'f>(
        &'f self,
        principal: &'f str,
        live: Option<&'f Entry>,
        declaration: &'f Declaration,
    ) -> EntryFacts<'f> {
        let undeclared = (self.declaration.undeclared, &self.undeclared_origin);
        EntryFacts {
            principal,
            live,
            declaration,
            undeclared,
            twin: None,
            birth: Birth::Unknown,
            seeding: false,
            replace: false,
        }
    }

    /// `None` if the cluster does not exist.
    pub async fn principals(&self) -> Result<Option<&[String]>, Failure> {
        Ok(self.principals.get_or_try_init(|| self.run.aws.principals(self.name)).await?.as_deref())
    }

    /// Holds the deletion of an undeclared entry until its grace is over, and if there are too many.
    pub async fn guard_prune(&self, Case { plan, record, .. }: &mut Case) -> Result<(), Failure> {
        let run = self.run;
        let Some(&(since, _)) = record.undeclared.as_ref().filter(|_| plan.deletes_entry()) else {
            return Ok(());
        };
        if !run.aws.has_table() {
            let message = "timing an undeclared entry's grace needs the stack's table";
            plan.hold(|drift| drift.path.field == Field::State, Reason::NoTable, message);
        }
        prune(plan, since, 0, run.now());
        // Counting takes a call for each, so it waits until nothing else holds the deletion.
        if plan.deletes_entry() && !run.options.insist {
            prune(plan, since, self.strays().await?, run.now());
        }
        Ok(())
    }

    /// How many entries a prune would delete, counted no further than its limit needs.
    async fn strays(&self) -> Result<usize, Failure> {
        let count = async || {
            let mut strays = 0;
            for arn in
                self.principals().await?.into_iter().flatten().filter(|arn| !self.declaration.lists(arn))
            {
                let entry = self.run.aws.entry(self.name, arn).await?;
                strays += usize::from(entry.is_some_and(|entry| !is_eks_managed(arn, &entry.state)));
                if strays > MOST_PRUNED {
                    break;
                }
            }
            Ok(strays)
        };
        self.strays.get_or_try_init(count).await.copied()
    }

    /// Holds the plan's removal of an admin unless another will outlast it.
    pub async fn guard_admin(
        &self,
        writer: &mut Writer,
        entry: &Entry,
        case: &mut Case,
    ) -> Result<(), Failure> {
        let Some(since) = admin_since(entry, Birth::Unknown) else { return Ok(()) };
        match self.other_admin(writer, (since, &entry.principal)).await? {
            OtherAdmin::Found => return writer.demote(self.run, self.name, &entry.principal).await,
            OtherAdmin::None => keep_last_admin(&mut case.plan),
            OtherAdmin::InDoubt { arn, why, may_pass } => {
                keep_admin_in_doubt(&mut case.plan, &arn, &why);
                if may_pass {
                    case.plan.wake_at(on_grid(self.run.now() + IAM_RETRY / 2, IAM_RETRY));
                }
            }
        }
        // The admin who is to take over may be too new to show.
        case.look_again |= !case.ask.prompt.follow_up;
        case.plan.wake_at(on_grid(self.run.now() + VIGIL, VIGIL));
        Ok(())
    }

    async fn other_admin(&self, writer: &Writer, admin: (Timestamp, &str)) -> Result<OtherAdmin, Failure> {
        let run = self.run;
        let declare = |arn: &str, entry: Option<&Entry>| {
            let tags = entry.map(|entry| tags_of(&entry.state)).unwrap_or_default();
            self.declaration.entry(arn, &tags, run.settings.trust_tags)
        };
        // Listed afresh, since this writer may just have made the new admin.
        let mut others = run.aws.principals(self.name).await?.unwrap_or_default();
        others.retain(|arn| arn != admin.1 && !writer.has_demoted(arn));
        // Declared admins first, then those that no document knows, where a cluster's creator is.
        others.sort_by_cached_key(|arn| (!declares_admin(&declare(arn, None)), self.declaration.lists(arn)));
        let mut answer = OtherAdmin::None;
        for arn in &others {
            let Some(mut other) =
                run.aws.entry(self.name, arn).await?.filter(|other| !is_eks_managed(arn, &other.state))
            else {
                continue;
            };
            run.aws.read_policies(self.name, &mut other).await?;
            let Some(since) = admin_since(&other, Birth::Unknown) else { continue };
            let declaration = declare(arn, Some(&other));
            let plan = plan_entry(&self.facts(arn, Some(&other), &declaration), run.now());
            if !outlasts((since, arn), &plan, admin) {
                continue;
            }
            let (why, may_pass) = match run.try_birth(arn).await {
                Err(failure) => (failure.to_string(), failure.is_transient()),
                Ok(Birth::Unknown) if run.is_local(arn) => ("IAM listed no roles".into(), false),
                // IAM cannot be asked about another account, so only a document can vouch for it.
                Ok(Birth::Unknown) if !declares_admin(&declare(arn, None)) => (
                    "it is of another account, and counts only if a document declares it an admin".into(),
                    false,
                ),
                Ok(birth) if admin_since(&other, birth).is_some() => return Ok(OtherAdmin::Found),
                Ok(_) => continue,
            };
            if !matches!(answer, OtherAdmin::InDoubt { may_pass: true, .. }) {
                answer = OtherAdmin::InDoubt { arn: arn.clone(), why, may_pass };
            }
        }
        Ok(answer)
    }
}

//! Resolves targets as users type them: ids, Name tags, and ARNs from the console.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::output::page::some_of;
use super::session::Session;
use crate::aws::Selection;
use crate::model::{Arn, Principal, Target, TargetError};

impl Session {
    /// Resolves each typed target. An empty list means every resource.
    pub async fn targets(&self, typed: &[String]) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for text in typed {
            let target = self.target(text).await?;
            if target == Target::Sweep {
                self.refuse_namesakes_of_sweep().await?;
            }
            targets.push(target);
        }
        Ok(if targets.is_empty() { vec![Target::Sweep] } else { targets })
    }

    /// Fails if an instance's Name is `sweep`, so that a user who means it does not target the whole account.
    async fn refuse_namesakes_of_sweep(&self) -> Result<()> {
        let word = Target::Sweep.to_string();
        let named = self.aws().instances(Selection::Tag("Name", &word)).await?;
        ensure!(
            named.is_empty(),
            "`{word}` means everything, and is also the Name of {}: write an instance's id, or no target for everything",
            some_of(named.iter().map(|instance| &instance.id))
        );
        Ok(())
    }

    /// Resolves an instance, a cluster or an access entry. Refuses other targets, such as a network
    /// interface.
    pub async fn resource(&self, text: &str) -> Result<Target> {
        match self.target(text).await? {
            target @ (Target::Instance(_) | Target::Cluster(_) | Target::Entry { .. }) => Ok(target),
            _ => bail!(TargetError(text.into())),
        }
    }

    async fn target(&self, text: &str) -> Result<Target> {
        let text = text.trim();
        match text.parse() {
            Ok(target) => Ok(target),
            Err(_) if text.starts_with("arn:") => self.by_arn(text).await,
            Err(error) if text.is_empty() => bail!(error),
            Err(_) if text.starts_with("cluster/") => self.entry_by_name(text).await,
            Err(_) => self.by_name(text).await,
        }
    }

    async fn by_arn(&self, arn: &str) -> Result<Target> {
        ensure!(
            Principal::parse(arn).is_none(),
            "{arn} is a principal: write its entry as cluster/NAME/{arn}"
        );
        let Some(parts) = Arn::parse(arn) else { bail!(TargetError(arn.into())) };
        let identity = parts.entry_identity();
        let target = match (parts.service, &*Vec::from_iter(parts.resource.split('/'))) {
            ("ec2", ["instance" | "network-interface", id]) => id.to_string(),
            ("eks", ["cluster", name]) => format!("cluster/{name}"),
            ("eks", ["access-entry", cluster, ..]) if identity.is_some() => format!("cluster/{cluster}"),
            _ => bail!("{arn} is not the ARN of an instance, a cluster or an access entry"),
        };
        ensure!(
            parts.region == self.aws().region() && parts.account == self.account,
            "{arn} is not in {}: choose its --profile and --region",
            self.place()
        );
        let target: Target = target.parse()?;
        let (Some(cluster), Some(identity)) = (target.cluster(), identity) else { return Ok(target) };
        // An entry's ARN leaves out its role's path.
        let mut principals = self.aws().principals(cluster).await?.unwrap_or_default();
        principals
            .retain(|arn| Principal::parse(arn).is_some_and(|principal| principal.identity() == identity));
        match &principals[..] {
            [principal] => Ok(Target::Entry { cluster: cluster.into(), principal: principal.clone() }),
            _ => {
                bail!("{arn} does not match exactly one existing access entry: write {target}/PRINCIPAL_ARN")
            }
        }
    }

    async fn by_name(&self, name: &str) -> Result<Target> {
        match &self.aws().instances(Selection::Tag("Name", name)).await?[..] {
            [instance] => Ok(Target::Instance(instance.id.clone())),
            [] if Path::new(name).is_dir() => {
                bail!("{name} is a folder, not an instance's Name: write `--dir {name}`")
            }
            [] => bail!(
                "no instance in {} has the Name {name:?}: write an id, an ARN, or cluster/NAME for a cluster",
                self.place()
            ),
            several => bail!(
                "{} instances have the Name {name:?}: choose from {}",
                several.len(),
                some_of(several.iter().map(|instance| &instance.id))
            ),
        }
    }
}
